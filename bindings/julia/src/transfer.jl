const Operand = Union{Tensor,AbstractArray}

"""
    ferry!(dst, src; options...) -> dst

Copies `src` into `dst`, converting its type. Each is a `Tensor` or an array, and `dst` must be strided. They may
overlap. Their sizes must be equal once `perm` is applied. `copyto!` does the same where either is a `Tensor`.

- `perm`: as in `permutedims`.
- `scale`, `bias`: the result is `src .* scale .+ bias`, in `Float32` with one rounding.
- `saturate`, `round`: overflow clamps; floats become integers by rounding to nearest even.
- `run_on`: the `Context`, such as a partition, that runs the kernels.
- `stream`, `source_stream`: a `DLFerry.Stream`, a driver's handle, a `Context` for its own stream, or `:none` to order
  nothing. The default is the legacy default stream.
- `dst_index`, `src_index`: `dst[.., dst_index] = src[.., src_index]`, along `axis`, which by default is the last.
  Each is a vector, or a [`DLFerry.ZeroBased`](@ref) tensor. `dst` and `src` may be one pool.
- `block`: divides the quantised side into blocks, with an extent or `:` for each of its axes. With `scale_out` that
  side is `dst`. Otherwise it is `src`, and `scale` and `bias` have one element for each block.
- `scale_out`: quantises. Each block's scale is derived and written here, and with `scale_up` it is rounded up.
- `tensor_scale`, `tensor_scale_out`: a second level that multiplies every block's scale, either given or derived.
- `color`: for video, a matrix such as `:bt709`, or a [`DLFerry.Color`](@ref).
- `async`: return a `DLFerry.Event`. A copy among one GPU's memory and pinned memory is then only queued.
- `background`: return a `DLFerry.Event` at once, on any route. Leave the arrays alone until it has ended.
"""
function ferry!(dst::Operand, src::Operand; background::Bool=false, async::Bool=background, options...)
    flight = copy_pair(as_tensor(dst), as_source(src), Options(dst, src; background, options...), async)
    return async ? Event(dst, flight::Flight) : dst
end

"""
    ferry!(dst, x::Number; options...) -> dst
    fill!(tensor, x; options...) -> tensor

Copies one number to every element of `dst`, or of the slices that `dst_index` names.
"""
function ferry!(dst::Operand, x::Number; dst_index=nothing, axis::Union{Integer,Nothing}=nothing, options...)
    dims, lanes = Int[size(dst)...], layout(as_tensor(dst)).dtype.lanes
    along = something(axis, ndims(dst))
    # The copy refuses an axis that is not there.
    dst_index !== nothing && along in eachindex(dims) && (dims[along] = length(as_index(dst_index, dst, axis)))
    lanes > 1 && pushfirst!(dims, lanes)
    stored = x isa Union{Rational,AbstractIrrational} ? Float64(x) : x
    repeated = describe_repeated(fill(stored), dims)
    return ferry!(dst, repeated; dst_index, axis, options...)
end

describe_repeated(value::Array{T,0}, dims::Vector{Int}) where {T} =
    describe(Ptr{Cvoid}(pointer(value)), CPU, DType(T), extents_of(dims, zero(dims)), nothing, value)

Base.fill!(dst::Tensor, x::Number; options...) = ferry!(dst, x; options...)
Base.copyto!(dst::Tensor, src::Operand; options...) = ferry!(dst, src; options...)
Base.copyto!(dst::AbstractArray, src::Tensor; options...) = ferry!(dst, src; options...)

"Runs `f(done)` with the `dlf_event **` that `async` calls for, and gives a `Flight` or `nothing`."
function start(f::F, loan::Loan, options::Options, async::Bool, written) where {F}
    done = Ref(C_NULL)
    GC.@preserve done f(async ? Base.unsafe_convert(Ptr{Ptr{Cvoid}}, done) : Ptr{Ptr{Cvoid}}(0))
    async || return nothing
    flight = track(done[], loan, in_background(options))
    foreach(part -> note_write(flight, part), written)
    foreach(part -> note_write(flight, part), outputs(options))
    return flight
end

copy_pair(dst::Tensor, src::Tensor, options::Options, async::Bool) = with_loan() do loan
    check_perm(options, src)
    to, from, settings = borrow(loan, dst), borrow(loan, src), borrow(loan, options; blocks=!async)
    start(loan, options, async, (dst,)) do done
        @checked dlf_copy(to::Ptr{Cvoid}, from::Ptr{Cvoid}, settings::Ref{dlf_options}, done::Ptr{Ptr{Cvoid}})
    end
end

"""
    ferry_batch!(dsts, srcs; pairs, async=false, options...) -> dsts

Copies each of `srcs` into its place in `dsts`, in one call and as if every source had been read first, with the
options of [`ferry!`](@ref). All pairs are checked before any is written, and destinations that overlap are refused.

Indexes apply to every pair. `pairs` has a named tuple or `nothing` for each, whose keywords replace the batch's for
that pair: `perm`, `axis`, `block`, the five factors, `scale_up`, `saturate` and `round`.
"""
function ferry_batch!(dsts, srcs; background::Bool=false, async::Bool=background, options...)
    to, from = Tensor[as_tensor(dst) for dst in dsts], Tensor[as_source(src) for src in srcs]
    flight = copy_batch(vec(to), vec(from), batch_options(dsts, srcs; background, options...), async)
    return async ? Event(dsts, flight::Flight) : dsts
end

function borrow_pairs(loan::Loan, dsts::Vector{Tensor}, srcs::Vector{Tensor}, options::Options)
    count = length(dsts)
    count == length(srcs) || throw(DimensionMismatch("there are $count destinations, but $(length(srcs)) sources"))
    foreach(src -> check_perm(options, src), srcs)
    for (own, src) in zip(something(options.pairs, ()), srcs)
        own === nothing || check_perm(own, src)
    end
    return count, Ptr{Cvoid}[borrow(loan, dst) for dst in dsts], Ptr{Cvoid}[borrow(loan, src) for src in srcs]
end

copy_batch(dsts::Vector{Tensor}, srcs::Vector{Tensor}, options::Options, async::Bool) = with_loan() do loan
    count, to, from = borrow_pairs(loan, dsts, srcs, options)
    settings = borrow(loan, options; blocks=!async, count)
    start(loan, options, async, dsts) do done
        @checked dlf_copy_batch(
            count::Csize_t, to::Ptr{Ptr{Cvoid}}, from::Ptr{Ptr{Cvoid}}, settings::Ref{dlf_options},
            done::Ptr{Ptr{Cvoid}},
        )
    end
end

result_dtype(dtype) = dtype === nothing ? KEEP_DTYPE : DType(dtype)

function Tensor(src::Operand, device::Device; dtype=nothing, background::Bool=false, async::Bool=background, options...)
    result, flight = clone(as_source(src), device, result_dtype(dtype), Options(; background, options...), async)
    return async ? Event(result, flight::Flight) : result
end

function clone(src::Tensor, device::Device, dtype::DType, options::Options, async::Bool)
    check_perm(options, src)
    return with_loan() do loan
        from, to = borrow(loan, src), borrow_context(loan, device)
        settings, result = borrow(loan, options, dtype; blocks=!async), Ref{Tensor}()
        flight = start(loan, options, async, result) do done
            result[] = own_allocation(made_by() do out
                @checked dlf_clone(
                    out::Ptr{Ptr{Cvoid}}, from::Ptr{Cvoid}, to::Ptr{Cvoid}, settings::Ref{dlf_options},
                    done::Ptr{Ptr{Cvoid}},
                )
            end)
            borrow(loan, result[])
        end
        return result[], flight
    end
end

"""
    ferry(x, device; dtype, options...) -> Tensor

`x` as a dense column-major tensor on `device`, with the options of [`ferry!`](@ref). Like `convert`, it shares the
memory of `x` where nothing has to change; `Tensor(x, device)` always copies. Either may be closed without the other.
"""
ferry(src::Operand, device::Device; dtype=nothing, options...) =
    move(as_source(src), device, result_dtype(dtype), Options(; options...))

move(src::Tensor, device::Device, dtype::DType, options::Options) = with_loan() do loan
    check_perm(options, src)
    borrow(loan, src)
    to, settings = borrow_context(loan, device), borrow(loan, options, dtype)
    # The move uses up its tensor, so it gets a second one that owns nothing.
    moved = made_by() do tensor
        tensor[] = wrap(layout(src), header(src).flags & ~DLPACK_FLAG_BITMASK_IS_COPIED)
        error = @dlf dlf_move(tensor::Ptr{Ptr{Cvoid}}, to::Ptr{Cvoid}, settings::Ref{dlf_options})::Ptr{Cvoid}
        error == C_NULL || @dlf dlf_tensor_release(tensor[]::Ptr{Cvoid})::Cvoid
        check(error)
    end
    is_copy = unsafe_load(Ptr{dlf_tensor}(moved)).flags & DLPACK_FLAG_BITMASK_IS_COPIED != 0
    is_copy && return own_allocation(moved)
    result = own_tensor(moved, getfield(src, :owner))
    handle(src) === nothing && return result
    depend(handle(result), keeper(handle(src)))
    return part_of(src, result)
end

function Base.Array(tensor::Tensor; options...)
    T, given = eltype(tensor), Options(; options...)
    if eltype(T) <: Integer && !(given.scale === given.bias === given.tensor_scale === nothing)
        throw(ArgumentError("scale or bias would be rounded to $T; name the type, as in Array{Float32}(tensor; scale)"))
    end
    return to_array(T, tensor, given)
end

Base.Array{T}(tensor::Tensor; options...) where {T} = to_array(T, tensor, Options(; options...))::Array{T}
Base.collect(tensor::Tensor) = Array(tensor)

function to_array(@nospecialize(T::Type), tensor::Tensor, options::Options)
    perm = options.axes === nothing ? collect(1:ndims(tensor)) : perm_of(options.axes)
    dims = Int[size(tensor, axis) for axis in perm]
    lanes = layout(tensor).dtype.lanes
    lanes > 1 && pushfirst!(dims, lanes)
    DType(T).lanes > 1 && !isempty(dims) && popfirst!(dims)
    array = Base.inferencebarrier(Array{T})(undef, dims...)
    copy_pair(as_tensor(array)::Tensor, tensor, options, false)
    return array
end

"Describes the route that `ferry!(dst, src; options...)` would take, for a person."
explain(dst::Operand, src::Operand; options...) =
    route_of(as_tensor(dst), as_source(src), Options(dst, src; options...))

route_of(dst::Tensor, src::Tensor, options::Options) = with_loan() do loan
    check_perm(options, src)
    to, from, settings = borrow(loan, dst), borrow(loan, src), borrow(loan, options; blocks=false)
    written_by(4096) do text, capacity
        @checked dlf_explain(
            to::Ptr{Cvoid}, from::Ptr{Cvoid}, settings::Ref{dlf_options}, text::Ptr{UInt8}, capacity::Csize_t,
        )
    end
end
