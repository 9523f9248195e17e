# Video frames and block compression.

"""
    yuv_to_rgb!(dst, y, u, v; color, options...) -> dst

Converts the planes of a frame, with the options of [`ferry!`](@ref). `color` is a matrix such as `:bt709`, or a
[`DLFerry.Color`](@ref).

The planes are `UInt8` or `UInt16`: `y` is `(width, height)`, and `u` and `v` have that size, or half or a quarter of it
along either axis, rounded up. RGB is `(3 or 4, width, height)` and runs from 0 to 255. `perm`, `scale` and `bias` apply
as in a copy from such an array. All four may have one more axis at the end, for a batch of frames.
"""
function yuv_to_rgb!(
    dst::Operand, y::Operand, u::Operand, v::Operand; background::Bool=false, async::Bool=background, options...,
)
    given = Options(; background, options...)
    flight = from_planes(as_tensor(dst), as_source(y), as_source(u), as_source(v), given, async)
    return async ? Event(dst, flight::Flight) : dst
end

"""
    rgb_to_yuv!(y, u, v, src; color, options...) -> (y, u, v)

The reverse of [`yuv_to_rgb!`](@ref).
"""
function rgb_to_yuv!(
    y::Operand, u::Operand, v::Operand, src::Operand; background::Bool=false, async::Bool=background, options...,
)
    given = Options(; background, options...)
    flight = to_planes(as_tensor(y), as_tensor(u), as_tensor(v), as_source(src), given, async)
    return async ? Event((y, u, v), flight::Flight) : (y, u, v)
end

from_planes(dst::Tensor, y::Tensor, u::Tensor, v::Tensor, options::Options, async::Bool) = with_loan() do loan
    check_perm(options, dst)
    rgb, luma, blue, red = map(tensor -> borrow(loan, tensor), (dst, y, u, v))
    settings = borrow(loan, options; blocks=!async)
    start(loan, options, async, (dst,)) do done
        @checked dlf_yuv_to_rgb(
            rgb::Ptr{Cvoid}, luma::Ptr{Cvoid}, blue::Ptr{Cvoid}, red::Ptr{Cvoid}, settings::Ref{dlf_options},
            done::Ptr{Ptr{Cvoid}},
        )
    end
end

to_planes(y::Tensor, u::Tensor, v::Tensor, src::Tensor, options::Options, async::Bool) = with_loan() do loan
    check_perm(options, src)
    luma, blue, red, rgb = map(tensor -> borrow(loan, tensor), (y, u, v, src))
    settings = borrow(loan, options; blocks=!async)
    start(loan, options, async, (y, u, v)) do done
        @checked dlf_rgb_to_yuv(
            luma::Ptr{Cvoid}, blue::Ptr{Cvoid}, red::Ptr{Cvoid}, rgb::Ptr{Cvoid}, settings::Ref{dlf_options},
            done::Ptr{Ptr{Cvoid}},
        )
    end
end

"""
    compress!(blocks, texels, format; options...) -> blocks

Encodes texels in one of the formats BC1 to BC7, such as `"BC7_UNORM"`, which needs no GPU. `texels` is
`(channels, width, height)`, and `blocks` is `UInt8` `(8 or 16, cld(width, 4), cld(height, 4))`. Both may have one more
axis at the end. `perm`, streams, `async` and `background` are as for [`ferry!`](@ref).
"""
compress!(blocks::Operand, texels::Operand, format::Name; options...) =
    code_blocks!(COMPRESS, blocks, texels, format; options...)

"""
    decompress!(texels, blocks, format; options...) -> texels

The reverse of [`compress!`](@ref).
"""
decompress!(texels::Operand, blocks::Operand, format::Name; options...) =
    code_blocks!(DECOMPRESS, texels, blocks, format; options...)

const COMPRESS, DECOMPRESS = Entry(:dlf_compress), Entry(:dlf_decompress)

function code_blocks!(entry::Entry, dst, src, format::Name; background::Bool=false, async::Bool=background, options...)
    number, given = format_number(format, 0, false), Options(; background, options...)
    flight = code_blocks(entry, as_tensor(dst), as_source(src), number, given, async)
    return async ? Event(dst, flight::Flight) : dst
end

code_blocks(entry::Entry, dst::Tensor, src::Tensor, format::UInt32, options::Options, async::Bool) = with_loan() do loan
    check_perm(options, src)
    to, from, settings = borrow(loan, dst), borrow(loan, src), borrow(loan, options; blocks=!async)
    start(loan, options, async, (dst,)) do done
        target = address(entry)
        check(@ccall gc_safe = true $target(
            to::Ptr{Cvoid}, from::Ptr{Cvoid}, format::UInt32, settings::Ref{dlf_options}, done::Ptr{Ptr{Cvoid}},
        )::Ptr{Cvoid})
    end
end
