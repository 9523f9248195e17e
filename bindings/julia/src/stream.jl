"""
    Stream(device="cuda")

A non-blocking stream of any CUDA context or partition, which it keeps alive. Transfers on two of them can overlap.
`wait` waits for the work that is queued on it, and `stream.native` is the `CUstream`. Queued work outlives `close`.
"""
struct Stream <: Resource
    handle::Handle
end

const STREAM_RELEASE = Entry(:dlf_cuda_stream_release)

Stream(device::Device="cuda") = with_loan() do loan
    context = borrow_context(loan, device)
    made = made_by(out -> @checked dlf_cuda_stream_create(context::Ptr{Cvoid}, out::Ptr{Ptr{Cvoid}}))
    return Stream(Handle(made, STREAM_RELEASE, :stream))
end

Base.wait(stream::Stream) = with_pointer(pointer -> @checked(dlf_cuda_stream_wait(pointer::Ptr{Cvoid})), stream)
Base.propertynames(::Stream) = (:native,)
Base.getproperty(stream::Stream, name::Symbol) =
    name === :native ? with_loan(loan -> borrow_stream(loan, stream)) : throw(FieldError(Stream, name))
Base.show(io::IO, stream::Stream) = print(io, Stream, '(', isopen(stream) ? stream.native : "closed", ')')

"The driver's handle for anything that names a stream."
borrow_stream(::Loan, stream) = raw_pointer(stream)
borrow_stream(::Loan, ::Nothing) = C_NULL
borrow_stream(loan::Loan, context::Context) = context_info(borrow(loan, context)).stream
borrow_stream(loan::Loan, stream::Stream) =
    @dlf dlf_cuda_stream_get_native(borrow(loan, stream)::Ptr{Cvoid})::Ptr{Cvoid}

borrow_stream(::Loan, stream::Symbol) =
    (DLF_STREAM_NONE, DLF_STREAM_ANY)[position_of(stream, (:none, :any), "a stream's name")]
