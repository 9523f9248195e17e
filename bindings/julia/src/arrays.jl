# Julia's arrays as tensors.

"A tensor of the array's own memory."
as_tensor(tensor::Tensor) = tensor

function as_tensor(array::AbstractArray{T}) where {T}
    dtype = DType(T)
    root, data, steps = try
        memory = Base.cconvert(Ptr{T}, array)
        memory, Base.unsafe_convert(Ptr{T}, memory), strides(array)
    catch
        refuse_unstrided(typeof(array))
    end
    stored = storage(array)
    flags = is_immutable(stored) ? DLPACK_FLAG_BITMASK_READ_ONLY : UInt64(0)
    extents = extents_of(size(array), steps)
    return describe(Ptr{Cvoid}(data), CPU, dtype, extents, nothing, (root, stored), UInt64(0), flags)
end

# A view refers only to its Vector, which drops its memory when it grows.
storage(array::AbstractArray) = parent(array) === array ? array : storage(parent(array))
storage(array::Array) = Base.cconvert(Ptr{eltype(array)}, array)

# A string's bytes must not change. An array that is a plain value, such as an SVector, gives the address of a copy.
is_immutable(_) = false
is_immutable(::Base.CodeUnits) = true
is_immutable(array::AbstractArray{T}) where {T} = isbits(array) && Base.cconvert(Ptr{T}, array) isa Base.RefValue

@noinline refuse_unstrided(@nospecialize(T)) = throw(ArgumentError(
    "a $T has no strides or no host pointer; collect it, or give its device pointer to unsafe_wrap(Tensor, ...)",
))

"""
`as_tensor` for an array that is only read during the call. One that computes its elements, such as a range, a
`BitArray` or the adjoint of a complex matrix, is collected.
"""
as_source(tensor::Tensor) = tensor
as_source(array::AbstractArray) = as_tensor(has_strides(array) ? array : collect(array))

# Base has no trait for this: a wrapper's method fails where its parent has none.
function has_strides(array::AbstractArray)
    try
        strides(array)
    catch failure
        failure isa Union{MethodError,ArgumentError} || rethrow()
        return false
    end
    return true
end
