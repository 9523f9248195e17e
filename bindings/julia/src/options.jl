"The keywords that every transfer takes; see [`ferry!`](@ref). No field's type depends on the caller's."
struct Options
    axes::Union{Memory{Int32},Nothing}
    scale::Union{Tensor,Nothing}
    bias::Union{Tensor,Nothing}
    flags::UInt32
    run_on::Union{Context,Nothing}
    stream::Any
    source_stream::Any
    dst_index::Index
    src_index::Index
    axis::Int32
    block::Union{Memory{Int64},Nothing}
    scale_out::Union{Tensor,Nothing}
    tensor_scale::Union{Tensor,Nothing}
    tensor_scale_out::Union{Tensor,Nothing}
    pairs::Union{Vector{Union{Options,Nothing}},Nothing}
    color::Union{Color,Nothing}
end

"`dst` and `src` are what the indexes pick from, where that is known. They give a mask its length."
function Options(
    dst=nothing, src=nothing;
    perm=nothing, scale=nothing, bias=nothing, saturate::Bool=false, round::Bool=false,
    run_on::Union{Context,Nothing}=nothing, stream=nothing, source_stream=nothing, background::Bool=false,
    dst_index=nothing, src_index=nothing, axis::Union{Integer,Nothing}=nothing, block=nothing, scale_out=nothing,
    scale_up::Bool=false, tensor_scale=nothing, tensor_scale_out=nothing, pairs=nothing, color=nothing,
)
    flags = saturate * DLF_SATURATE | round * DLF_ROUND | (source_stream !== nothing) * DLF_SOURCE_STREAM
    flags |= background * DLF_BACKGROUND | scale_up * DLF_SCALE_UP
    axes, along = perm === nothing ? nothing : axes_of(perm), library_axis(axis, something(dst, Some(src)))
    if perm !== nothing && pairs === nothing && !(dst_index === src_index === nothing)
        check_indexed_perm(perm, axis)
    end
    return Options(
        axes, as_factor(scale), as_factor(bias), flags, run_on, stream, source_stream,
        as_index(dst_index, dst, axis), as_index(src_index, src, axis), along, block_of(block), as_output(scale_out),
        as_factor(tensor_scale), as_output(tensor_scale_out), options_of_pairs(pairs), as_color(color),
    )
end

"Indexes are checked against a batch's first pair here, and against every pair by the library."
function batch_options(dsts, srcs; pairs=nothing, options...)
    own_axis(own) = own !== nothing && haskey(own, :axis)
    known = !isempty(dsts) && !isempty(srcs) && !any(own_axis, Iterators.take(something(pairs, ()), 1))
    return known ? Options(first(dsts), first(srcs); pairs, options...) : Options(; pairs, options...)
end

options_of_pairs(::Nothing) = nothing
options_of_pairs(pairs) = vec(Union{Options,Nothing}[own === nothing ? nothing : Options(; own...) for own in pairs])

"`block` as the library's, which lists Julia's last axis first and has -1 for a whole axis."
block_of(::Nothing) = nothing

function block_of(block)
    extents = Memory{Int64}(undef, length(block))
    for (axis, extent) in enumerate(block)
        if !(extent isa Colon || extent isa Integer && extent > 0)
            throw(ArgumentError("block is $block, but each extent must be a positive integer, or : for a whole axis"))
        end
        extents[end+1-axis] = extent isa Colon ? -1 : extent
    end
    return extents
end

as_output(::Nothing) = nothing
as_output(output) = as_tensor(output)::Tensor

"The tensors that a transfer writes besides its destinations."
function outputs(options::Options, found::Vector{Tensor}=Tensor[])
    options.scale_out === nothing || push!(found, options.scale_out)
    options.tensor_scale_out === nothing || push!(found, options.tensor_scale_out)
    options.pairs === nothing || foreach(own -> own === nothing || outputs(own, found), options.pairs)
    return found
end

"`perm` as the library's `axes`, which count from 0 and from the other end, on both sides."
function axes_of(perm)
    count = length(perm)
    isperm(perm) || throw(ArgumentError(lazy"perm is $perm, which is no permutation of 1:$count"))
    axes = Memory{Int32}(undef, count)
    for (position, axis) in enumerate(perm)
        axes[count+1-position] = count - axis
    end
    return axes
end

perm_of(axes::Memory{Int32}) = Int[length(axes) - axis for axis in Iterators.reverse(axes)]

as_factor(factor::Union{Tensor,Nothing}) = factor
as_factor(factor::Real) = as_tensor(fill(Float32(factor)))
as_factor(factor::AbstractArray{Float32}) = as_source(factor)
as_factor(factor::AbstractArray) = as_tensor(convert(Array{Float32}, factor))

has_empty_perm(options::Options) = options.axes !== nothing && isempty(options.axes)
names_no_stream(options::Options) = options.stream === options.source_stream === nothing
in_background(options::Options) = options.flags & DLF_BACKGROUND != 0

const KEEP_DTYPE = DType(0, 0, 0)

"""
The `dlf_options` of a transfer, whose other tensors `loan` already holds. If it blocks and names no stream, this waits
for the asynchronous transfers that write them. `count` is the number of pairs, in a batch.
"""
function borrow(
    loan::Loan, options::Options, dtype::DType=KEEP_DTYPE; blocks::Bool=true, count::Union{Int,Nothing}=nothing,
)
    settings = convert_options(loan, options, dtype, count)
    if blocks && names_no_stream(options)
        foreach(object -> object isa Tensor && wait_for_writes(object), loan.objects)
    end
    return settings
end

"C cannot tell an empty `perm` or `block` from none, so the library would not see that it is too short."
function check_perm(options::Options, src::Tensor)
    if has_empty_perm(options) && ndims(src) > 0
        throw(ArgumentError("perm is empty, but the source has $(ndims(src)) axes"))
    end
    if options.block !== nothing && isempty(options.block) && ndims(src) > 0
        throw(ArgumentError("block is empty, but the source has $(ndims(src)) axes"))
    end
end

function convert_options(loan::Loan, options::Options, dtype::DType, count::Union{Int,Nothing})
    (; stream, source_stream) = options
    axes = options.axes === nothing || isempty(options.axes) ? nothing : options.axes
    block = options.block === nothing || isempty(options.block) ? nothing : options.block
    return dlf_options(
        sizeof(dlf_options), options.flags, dtype,
        axes === nothing ? 0 : length(axes), axes === nothing ? Ptr{Int32}(0) : borrow(loan, axes),
        borrow(loan, options.run_on),
        stream === nothing ? C_NULL : borrow_stream(loan, stream)::Ptr{Cvoid},
        source_stream === nothing ? C_NULL : borrow_stream(loan, source_stream)::Ptr{Cvoid},
        borrow(loan, options.scale), borrow(loan, options.bias),
        borrow(loan, options.dst_index), borrow(loan, options.src_index), options.axis,
        block === nothing ? 0 : length(block), block === nothing ? Ptr{Int64}(0) : borrow(loan, block),
        borrow(loan, options.scale_out), borrow(loan, options.tensor_scale), borrow(loan, options.tensor_scale_out),
        options.pairs === nothing ? Ptr{Ptr{dlf_options}}(0) : borrow_entries(loan, options.pairs, count),
        options.color === nothing ? Ptr{dlf_color}(0) : borrow(loan, options.color),
    )
end

function borrow_entries(loan::Loan, pairs::Vector{Union{Options,Nothing}}, count::Union{Int,Nothing})
    count === nothing && throw(ArgumentError("pairs is only for the options of a whole batch"))
    if length(pairs) != count
        throw(DimensionMismatch("pairs has $(length(pairs)) entries, but the batch has $count pairs"))
    end
    structs, entries = Memory{dlf_options}(undef, count), Memory{Ptr{dlf_options}}(undef, count)
    borrow(loan, structs)
    for (i, own) in enumerate(pairs)
        own === nothing || (structs[i] = convert_options(loan, own, KEEP_DTYPE, nothing))
        entries[i] = own === nothing ? C_NULL : pointer(structs, i)
    end
    return borrow(loan, entries)
end
