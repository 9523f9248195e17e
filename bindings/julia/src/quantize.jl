"""
    quantize(x, device; dtype, block, scale_dtype, options...) -> (values, scales)

Allocates two tensors on `device`, and copies `x` there with one scale for each `block`, and with the other options of
[`ferry!`](@ref). It has finished on return. The way back is any copy with `block` and `scale=scales`.
"""
function quantize(x::Operand, device::Device; dtype, block, scale_dtype, options...)
    if any(name -> get(options, name, nothing) !== nothing, (:scale_out, :dst_index, :src_index))
        throw(ArgumentError("quantize fills new tensors, so it takes no scale_out and no index; use ferry!"))
    end
    src, given = as_source(x), Options(; block, options...)
    value_shape, scale_shape = quantized_shapes(src, DType(dtype), given)
    values = allocate(DType(dtype), value_shape, device, given.stream)
    scales = allocate(DType(scale_dtype), scale_shape, device, given.stream)
    copy_pair(values, src, Options(; options..., block, scale_out=scales), false)
    return (; values, scales)
end

"Of the values and the scales, in the library's order of axes."
function quantized_shapes(src::Tensor, dtype::DType, options::Options)
    shape, block = Int64[reverse(size(src))...], options.block::Memory{Int64}
    for (name, given) in ("perm" => options.axes, "block" => block)
        if given !== nothing && length(given) != length(shape)
            throw(ArgumentError("$name has $(length(given)) entries, but the source has $(length(shape)) axes"))
        end
    end
    options.axes === nothing || (shape = shape[options.axes.+1])
    isempty(shape) || (shape[end] *= src.dtype.lanes)
    counts = Int64[step == -1 ? 1 : cld(extent, step) for (extent, step) in zip(shape, block)]
    isempty(shape) || (shape[end] ÷= max(dtype.lanes, 1))
    return shape, counts
end
