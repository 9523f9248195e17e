# Views of a tensor, on any device. They copy nothing, and closing either a view or its tensor closes both.

"The same memory from `bytes` further on, with another size and other strides. A new `dtype` is never padded."
function view_of(tensor::Tensor, dims::Vector{Int}, steps::Vector{Int}; bytes::Int=0, dtype=nothing)
    isopen(tensor) || refuse_closed(handle(tensor))
    (; data, device, byte_offset), (; flags) = layout(tensor), header(tensor)
    dtype === nothing || (flags &= ~DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED)
    # `data` may be a plugin's handle. Only an address can have elements before it, so only then is it changed.
    offset = Int(byte_offset) + bytes
    return part_of(tensor, describe(
        data + min(offset, 0), device, something(dtype, tensor.dtype), extents_of(dims, steps), handle(tensor),
        getfield(tensor, :owner), UInt64(max(offset, 0)), flags,
    ))
end

"Part of a tensor, by an integer, a range or a colon for each axis. Closing either closes both."
Base.view(tensor::Tensor, indexes::Union{Integer,AbstractRange{<:Integer},Colon}...) = slice(tensor, Any[indexes...])

function slice(tensor::Tensor, indexes::Vector{Any})
    length(indexes) == ndims(tensor) || throw(BoundsError(tensor, Tuple(indexes)))
    dims, steps, skipped = Int[], Int[], 0
    for (index, extent::Int, stride::Int) in zip(indexes, size(tensor), strides(tensor))
        eltype(index) === Bool && throw(ArgumentError("a view takes no Bool as an index; give a mask as src_index"))
        checkindex(Bool, Base.OneTo(extent), index)::Bool || throw(BoundsError(tensor, Tuple(indexes)))
        range = (index isa Colon ? (1:1:extent) : index isa Integer ? (index:1:index) : index)::AbstractRange
        skipped += isempty(range) ? 0 : (Int(first(range))::Int - 1) * stride
        index isa Integer || (push!(dims, length(range)); push!(steps, Int(step(range))::Int * stride))
    end
    bytes, bits = fldmod(skipped * element_bits(tensor), 8)
    bits == 0 || throw(ArgumentError("the view of packed $(tensor.dtype) would start inside a byte"))
    return view_of(tensor, dims, steps; bytes)
end

"""
    permuted(tensor, perm)

A view with the axes of `permutedims(tensor, perm)`, as a `PermutedDimsArray` is of an array.
"""
function permuted(tensor::Tensor, perm)
    if length(perm) != ndims(tensor) || !isperm(perm)
        throw(ArgumentError("perm is $perm, which is no permutation of 1:$(ndims(tensor))"))
    end
    return view_of(tensor, Int[size(tensor, axis) for axis in perm], Int[strides(tensor)[axis] for axis in perm])
end

Base.transpose(tensor::Tensor) = ndims(tensor) == 1 ? reshape(tensor, 1, :) : permuted(tensor, (2, 1))

"A view of the same elements in column-major order, if the strides allow it. One of `dims` may be a colon."
Base.reshape(tensor::Tensor, dims::Union{Integer,Colon}...) = reshape(tensor, dims)
Base.vec(tensor::Tensor) = reshape(tensor, :)

# Base fills in the colon and checks the length, on a range that stores nothing.
Base.reshape(tensor::Tensor, dims::Tuple{Vararg{Union{Integer,Colon}}}) =
    regroup(tensor, Int[size(reshape(1:length(tensor), map(dim -> dim isa Colon ? dim : Int(dim), dims)))...])

"Cuts each new axis, from the first on, from a run of old ones whose elements are evenly spaced."
function regroup(tensor::Tensor, dims::Vector{Int})
    all(>=(0), dims) || throw(ArgumentError("the size $(Tuple(dims)) has a negative extent"))
    isempty(tensor) && return view_of(tensor, dims, Int[Base.size_to_strides(1, dims...)...])
    old_dims, old_steps, steps = Int[size(tensor)...], Int[strides(tensor)...], Int[]
    # The last old axis that was taken, the elements that are left in the run, and their spacing.
    old, run, step = 0, 1, 1
    for extent in dims
        while run % extent != 0
            old += 1
            if run == 1
                step = old_steps[old]
            elseif old_dims[old] > 1 && old_steps[old] != run * step
                throw(ArgumentError(
                    "the strides $(strides(tensor)) of $tensor cannot give the size $(Tuple(dims)); copy it first",
                ))
            end
            run *= old_dims[old]
        end
        push!(steps, step)
        run, step = run ÷ extent, step * extent
    end
    return view_of(tensor, dims, steps)
end

"A view of the same bits as another type. One of another size changes the first axis, which must then be dense."
Base.reinterpret(::Type{T}, tensor::Tensor) where {T} = reinterpret(DType(T), tensor)

function Base.reinterpret(type::Union{DType,Name}, tensor::Tensor)
    dtype, dims, steps = DType(type), Int[size(tensor)...], Int[strides(tensor)...]
    from, to = element_bits(tensor), Int(dtype.bits) * dtype.lanes
    from == to && return view_of(tensor, dims, steps; dtype)
    is_whole(elements) = elements * from % to == 0
    fits = !isempty(dims) && (dims[1] <= 1 || steps[1] == 1) && is_whole(dims[1])
    if !fits || any(axis -> dims[axis] > 1 && !is_whole(steps[axis]), 2:length(dims))
        throw(ArgumentError(
            "$tensor with the strides $(strides(tensor)) cannot be viewed as $dtype; the first axis must be dense, " *
            "and it and the other strides must span whole elements",
        ))
    end
    return view_of(tensor, [dims[1] * from ÷ to; dims[2:end]], [1; steps[2:end] .* from .÷ to]; dtype)
end
