# Transposes a tensor on the device that its argument names, or on the CPU, and prints it.
using DLFerry

transposed = Array(ferry([1 2 3; 4 5 6], get(ARGS, 1, "cpu"); perm=(2, 1)))
@assert transposed == [1 4; 2 5; 3 6]
println(join((transposed[row, column] for row in 1:3 for column in 1:2), ' '))
