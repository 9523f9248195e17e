"The keywords that every transfer takes; see [`ferry!`](@ref). No field's type depends on the caller's."
struct Options
    axes::Union{Memory{Int32},Nothing}
    scale::Union{Tensor,Nothing}
    bias::Union{Tensor,Nothing}
    flags::UInt32
    run_on::Union{Context,Nothing}
    stream::Any
    source_stream::Any
end

function Options(;
    perm=nothing, scale=nothing, bias=nothing, saturate::Bool=false, round::Bool=false,
    run_on::Union{Context,Nothing}=nothing, stream=nothing, source_stream=nothing, background::Bool=false,
)
    flags = saturate * DLF_SATURATE | round * DLF_ROUND | (source_stream !== nothing) * DLF_SOURCE_STREAM
    flags |= background * DLF_BACKGROUND
    axes = perm === nothing ? nothing : axes_of(perm)
    return Options(axes, as_factor(scale), as_factor(bias), flags, run_on, stream, source_stream)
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
for the asynchronous transfers that write them.
"""
function borrow(loan::Loan, options::Options, dtype::DType=KEEP_DTYPE; blocks::Bool=true)
    settings = convert_options(loan, options, dtype)
    if blocks && names_no_stream(options)
        foreach(object -> object isa Tensor && wait_for_writes(object), loan.objects)
    end
    return settings
end

"C cannot tell an empty `perm` from none, so the library would not see that it is too short."
function check_perm(options::Options, src::Tensor)
    if has_empty_perm(options) && ndims(src) > 0
        throw(ArgumentError("perm is empty, but the source has $(ndims(src)) axes"))
    end
end

function convert_options(loan::Loan, options::Options, dtype::DType)
    (; stream, source_stream) = options
    axes = options.axes === nothing || isempty(options.axes) ? nothing : options.axes
    return dlf_options(
        sizeof(dlf_options), options.flags, dtype,
        axes === nothing ? 0 : length(axes), axes === nothing ? Ptr{Int32}(0) : borrow(loan, axes),
        borrow(loan, options.run_on),
        stream === nothing ? C_NULL : borrow_stream(loan, stream)::Ptr{Cvoid},
        source_stream === nothing ? C_NULL : borrow_stream(loan, source_stream)::Ptr{Cvoid},
        borrow(loan, options.scale), borrow(loan, options.bias),
    )
end
