"""
    ZeroBased(index::Tensor)

An index for [`ferry!`](@ref) that the library reads where it lies: one axis of `Int32` or `Int64` that count from 0. On
a GPU or in pinned memory it is read when the work runs, so that a graph can be replayed with new numbers. There -1 is
padding, which skips its slice, and any other number that is out of range is an error of the call or its event.
"""
struct ZeroBased
    index::Tensor
end

const Index = Union{Tensor,Nothing}

"An index as the library takes it. `indexed` is what it picks from along `axis`, or `nothing` if that is not known."
as_index(::Nothing, indexed, axis) = nothing
as_index(given::ZeroBased, indexed, axis) = given.index

function as_index(index::AbstractVector, indexed, axis)
    slices = indexed === nothing ? (1:typemax(Int)) : slices_of(indexed, something(axis, ndims(indexed)))
    if first(slices) != 1
        throw(ArgumentError("the indexed axis starts at $(first(slices)), not 1; give a view of the array that does"))
    end
    return as_tensor(collect(Int64, (0:length(slices)-1)[index]))
end

as_index(::Tensor, indexed, axis) = throw(ArgumentError(
    "a Tensor is no index by itself; give Array(index) if it counts from 1, or DLFerry.ZeroBased(index) if from 0",
))

slices_of(indexed, axis::Integer) = ndims(indexed) == 0 ? (1:0) : axes(indexed, axis)

"`axis` as the library's, which counts -1, -2, ... from its last axis and so from Julia's first. Its 0 is Julia's last."
library_axis(::Nothing, indexed) = Int32(0)

function library_axis(axis::Integer, indexed)
    axis >= 1 || throw(ArgumentError("axis is $axis, but axes count from 1"))
    if indexed !== nothing && axis > ndims(indexed)
        throw(ArgumentError("axis is $axis, but the tensor has $(ndims(indexed)) axes"))
    end
    return Int32(-axis)
end

function check_indexed_perm(perm, axis)
    kept = something(axis, length(perm))
    if !(1 <= kept <= length(perm)) || perm[kept] != kept
        name = axis === nothing ? "the last axis" : "axis $axis"
        throw(ArgumentError("perm is $(collect(Int, perm)), but an indexed copy must keep $name in place"))
    end
end
