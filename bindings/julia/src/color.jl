"""
    Color(matrix; range=:limited, chroma=:bilinear, siting=:left, bits=0)

How the samples of a video frame stand for colours. The keyword `color` takes one, or only a matrix.

- `matrix`: `:bt601`, `:bt709` or `:bt2020`. It has no default, since a guess would give wrong colours in silence.
- `range`: `:limited` or `:full`.
- `chroma`: `:bilinear` or `:nearest`.
- `siting`: where a chroma sample lies among the luma samples that share it: `:left`, `:center` or `:top_left`.
- `bits`: of a sample in `UInt16` planes that keep them low, as yuv420p10 does. With 0 they are the high bits.
"""
struct Color
    fields::dlf_color
end

Color(matrix::Symbol; range::Symbol=:limited, chroma::Symbol=:bilinear, siting::Symbol=:left, bits::Integer=0) =
    Color(dlf_color(
        sizeof(dlf_color), position_of(matrix, COLOR_MATRICES, "color"), position_of(range, COLOR_RANGES, "range") - 1,
        position_of(chroma, CHROMA_FILTERS, "chroma") - 1, position_of(siting, CHROMA_SITINGS, "siting") - 1, bits,
    ))

as_color(color::Union{Color,Nothing}) = color
as_color(matrix::Name) = Color(Symbol(matrix))

borrow(loan::Loan, color::Color) = borrow(loan, fill!(Memory{dlf_color}(undef, 1), color.fields))
