"""
    Context(name)
    Context(name, native)

A place where tensors live: `"cpu"`, `"cuda"`, `"cuda_host"` (pinned), `"cuda_managed"` or a plugin's name, with the
driver's index if need be, as in `"cuda:1"`. With `native` it borrows your own context, such as a `CUcontext`, which
must outlive everything that is made from it.

Its properties are `device`, `description`, `native` and `stream`, and on CUDA `sm_count` and `mechanism`. Its tensors
stay valid after `close`.
"""
struct Context <: Resource
    handle::Handle
end

const Device = Union{Context,Name}

const CONTEXT_RELEASE = Entry(:dlf_context_release)

own_context(pointer::Ptr{Cvoid}) = Context(Handle(pointer, CONTEXT_RELEASE, :context))

"A driver's handle or a device's address. An integer or any pointer type will do, such as CUDA.jl's `CuPtr`."
raw_pointer(pointer) = Ptr{Cvoid}(UInt(pointer))

Context(name::Name) =
    own_context(made_by(out -> @checked dlf_context_open(name::Cstring, out::Ptr{Ptr{Cvoid}})))

function Context(name::Name, native)
    adopted = raw_pointer(native)
    return own_context(made_by() do out
        @checked dlf_context_adopt(name::Cstring, adopted::Ptr{Cvoid}, out::Ptr{Ptr{Cvoid}})
    end)
end

"""
    create_context(; gpu=0, flags=0)

A new `CUcontext`, made with the flags of `cuCtxCreate`. `gpu` is the driver's index, as in `"cuda:0"`.
"""
create_context(; gpu::Integer=0, flags::Integer=0) =
    own_context(made_by(out -> @checked dlf_cuda_context_create(gpu::Int32, flags::UInt32, out::Ptr{Ptr{Cvoid}})))

"""
    partition(sm_counts; gpu=0, mechanism=:green)

One `Context` for each count of SMs, or none. Counts are rounded up, and one may be 0 for all the SMs that are left.
`:green` reserves them until `close`; `:exec_affinity` is only a cap, and needs MPS.
"""
function partition(sm_counts; gpu::Integer=0, mechanism::Symbol=:green)
    kind = position_of(mechanism, PARTITION_MECHANISMS, "mechanism")
    counts = UInt32[count for count in sm_counts]
    made = fill(C_NULL, length(counts))
    @checked dlf_cuda_partition(
        gpu::Int32, kind::Int32, length(counts)::Csize_t, counts::Ptr{UInt32}, made::Ptr{Ptr{Cvoid}},
    )
    return map(own_context, made)
end

# A device that is given by name is open for the one call.
function borrow_context(loan::Loan, name::Name)
    context = Context(name)
    pointer = borrow(loan, context)
    close(context)
    return pointer
end

borrow_context(loan::Loan, context::Context) = borrow(loan, context)

function context_info(context::Ptr{Cvoid})
    info = blank(dlf_context_info)
    @checked dlf_context_get_info(context::Ptr{Cvoid}, info::Ptr{dlf_context_info})
    return info[]
end

function context_sms(context::Ptr{Cvoid})
    count, kind = Ref{UInt32}(), Ref{Int32}()
    @checked dlf_cuda_context_get_sms(context::Ptr{Cvoid}, count::Ptr{UInt32}, kind::Ptr{Int32})
    return (sm_count=Int(count[]), mechanism=get(PARTITION_MECHANISMS, kind[], nothing))
end

Base.propertynames(::Context) = (:device, :description, :native, :stream, :sm_count, :mechanism)

Base.getproperty(context::Context, name::Symbol) = with_pointer(context) do pointer
    name in (:sm_count, :mechanism) && return getfield(context_sms(pointer), name)
    name in propertynames(context) || throw(FieldError(Context, name))
    info = context_info(pointer)
    name === :device && return name_of(info.device)
    name === :description && return unsafe_string(info.description)
    return name === :native ? info.native : info.stream
end

Base.show(io::IO, context::Context) = print(io, Context, '(', isopen(context) ? context.description : "closed", ')')

"Gives the cached memory of a `Context`, or of a device's name, back to the driver. It may wait for running kernels."
trim(device::Device) = with_loan(loan -> @checked dlf_context_trim(borrow_context(loan, device)::Ptr{Cvoid}))
