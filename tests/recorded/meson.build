# What an H100 answered about arrays. The stand-in replays it, and the tests of arrays compare with it.
fs = import('fs')
configure_file(input: 'recorded_text.hpp.in', output: 'recorded_text.hpp',
               configuration: {'ARRAYS': fs.read('arrays.tsv'), 'TEXELS': fs.read('texels.tsv')})
configure_file(input: 'recorded_blocks.hpp.in', output: 'recorded_blocks.hpp',
               configuration: {'BLOCKS': fs.read('blocks.tsv')})
