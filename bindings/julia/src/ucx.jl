# Tensors between processes. Nothing here opens libdlferry-ucx until it is called.

"What [`listen`](@ref) gives. It has the property `port`, and `close`."
struct Listener <: Resource
    handle::Handle
end

"What [`accept`](@ref) and [`connect`](@ref) give. `close` ends any call that another task is making on it."
struct Connection <: Resource
    handle::Handle
end

const LISTENER_RELEASE = Entry(:dlf_ucx_listener_release)
const CONNECTION_RELEASE = Entry(:dlf_ucx_connection_release)

own_connection(pointer::Ptr{Cvoid}) = Connection(Handle(pointer, CONNECTION_RELEASE, :connection))

hang_up(::Listener, pointer) = @dlf dlf_ucx_listener_close(pointer::Ptr{Cvoid})::Cvoid
hang_up(::Connection, pointer) = @dlf dlf_ucx_connection_close(pointer::Ptr{Cvoid})::Cvoid

function Base.close(resource::Union{Listener,Connection})
    owner = handle(resource)
    try_use(owner) || return nothing
    shut(owner)
    hang_up(resource, owner.pointer)
    return end_use(owner)
end

Base.propertynames(::Listener) = (:port,)

function Base.getproperty(listener::Listener, name::Symbol)
    name === :port || throw(FieldError(Listener, name))
    return with_pointer(pointer -> Int(@dlf dlf_ucx_listener_port(pointer::Ptr{Cvoid})::Int32), listener)
end

Base.propertynames(::Connection) = ()
Base.show(io::IO, listener::Listener) = print(io, Listener, isopen(listener) ? "(port $(listener.port))" : "(closed)")
Base.show(io::IO, connection::Connection) = print(io, Connection, isopen(connection) ? "(open)" : "(closed)")

"Seconds as nanoseconds, where `Inf` is the most that there are."
function nanoseconds(seconds::Real, argument::String)
    seconds >= 0 || throw(ArgumentError("$argument is $seconds; it is a number of seconds, or Inf"))
    return 1e9seconds < typemax(Int64) ? ceil(Int64, 1e9seconds) : typemax(Int64)
end

function limits_of(max_bytes::Union{Integer,Nothing}, silence::Union{Real,Nothing})
    # To the library, 0 is the default.
    something(max_bytes, 1) > 0 || throw(ArgumentError("max_bytes is $max_bytes, but it must be positive"))
    silence_ns = silence === nothing ? 0 : max(nanoseconds(silence, "silence"), 1)
    for_ever = silence_ns == typemax(Int64)
    return dlf_ucx_limits(sizeof(dlf_ucx_limits), 0, something(max_bytes, 0), for_ever ? -1 : silence_ns)
end

# How long a wait for the peer keeps other tasks off its thread, as ucx.h suggests.
const PEER_SLICE_NS = 50_000_000
const CONNECT_SLICE_NS = 1_000_000_000

"Repeats `attempt(timeout_ns)`, which gives a `dlf_error`, for as long as only the peer is missing and time is left."
function in_slices(attempt::F, timeout::Float64, slice_ns::Int=PEER_SLICE_NS) where {F}
    timeout_ns, started = nanoseconds(timeout, "timeout"), time_ns()
    left_ns = timeout_ns
    while true
        error = attempt(min(left_ns, slice_ns))
        left_ns = timeout_ns - Int64(time_ns() - started)
        code_of(error) === :timeout && left_ns > 0 || return check(error)
        @dlf dlf_error_release(error::Ptr{Cvoid})::Cvoid
        yield()
    end
end

"""
    listen(token; host="127.0.0.1", port=0, max_bytes=2^30, silence=10) -> Listener

Listens for peers that know the secret `token`; port 0 is a free one. Traffic is not encrypted. On its connections,
[`receive`](@ref) allocates at most `max_bytes`, and a peer may be silent for `silence` seconds within a tensor.
"""
function listen(
    token::AbstractString; host::AbstractString="127.0.0.1", port::Integer=0, max_bytes=nothing, silence=nothing,
)
    limits, made = limits_of(max_bytes, silence), Ref(C_NULL)
    @checked dlf_ucx_listen(
        host::Cstring, port::Int32, secret(token)::Cstring, limits::Ref{dlf_ucx_limits}, made::Ptr{Ptr{Cvoid}},
    )
    return Listener(Handle(made[], LISTENER_RELEASE, :listener))
end

# Julia's own error for this would print the token.
secret(token::AbstractString) = '\0' in token ? throw(ArgumentError("the token holds a NUL byte")) : String(token)

"""
    accept(listener; timeout=Inf) -> Connection

Waits for a peer that has the token. This and each call on a connection need their counterpart to run in another
process or thread. If it does not come in `timeout` seconds, the error's code is `:timeout`, and nothing has happened.
"""
accept(listener::Listener; timeout::Real=Inf) = with_pointer(listener) do pointer
    made = Ref(C_NULL)
    in_slices(Float64(timeout)) do slice
        @dlf dlf_ucx_accept(pointer::Ptr{Cvoid}, slice::Int64, made::Ptr{Ptr{Cvoid}})::Ptr{Cvoid}
    end
    return own_connection(made[])
end

"""
    connect(token; port, host="127.0.0.1", timeout=Inf, max_bytes=2^30, silence=10) -> Connection

Connects to a peer's [`listen`](@ref) and [`accept`](@ref).
"""
function connect(
    token::AbstractString; port::Integer, host::AbstractString="127.0.0.1", timeout::Real=Inf, max_bytes=nothing,
    silence=nothing,
)
    limits, made = limits_of(max_bytes, silence), Ref(C_NULL)
    in_slices(Float64(timeout), CONNECT_SLICE_NS) do slice
        @dlf dlf_ucx_connect(
            host::Cstring, port::Int32, secret(token)::Cstring, limits::Ref{dlf_ucx_limits}, slice::Int64,
            made::Ptr{Ptr{Cvoid}},
        )::Ptr{Cvoid}
    end
    return own_connection(made[])
end

"""
    send(connection, x; dtype, timeout=Inf, options...)

Sends a `Tensor` or an array, with the options of [`ferry!`](@ref) but `scale` and `bias`. On return the peer has
all of it.
"""
send(connection::Connection, src::Operand; dtype=nothing, timeout::Real=Inf, options...) =
    send_from(connection, as_source(src), result_dtype(dtype), Options(; options...), Float64(timeout))

send_from(connection::Connection, src::Tensor, dtype::DType, options::Options, timeout::Float64) = with_loan() do loan
    check_perm(options, src)
    peer, from, settings = borrow(loan, connection), borrow(loan, src), borrow(loan, options, dtype)
    in_slices(timeout) do slice
        @dlf dlf_ucx_send(peer::Ptr{Cvoid}, from::Ptr{Cvoid}, settings::Ref{dlf_options}, slice::Int64)::Ptr{Cvoid}
    end
end

"""
    receive(connection, device="cpu"; dtype, timeout=Inf, options...) -> Tensor

Receives the next tensor into a new one on `device`.
"""
receive(connection::Connection, device::Device="cpu"; dtype=nothing, timeout::Real=Inf, options...) =
    receive_new(connection, device, result_dtype(dtype), Options(; options...), Float64(timeout))

function receive_new(connection::Connection, device::Device, dtype::DType, options::Options, timeout::Float64)
    has_empty_perm(options) && throw(ArgumentError("perm is empty, which suits only a scalar; leave it out"))
    return with_loan() do loan
        peer, to, settings = borrow(loan, connection), borrow_context(loan, device), borrow(loan, options, dtype)
        made = Ref(C_NULL) # no second try when memory is short: that would take the tensor after this one
        in_slices(timeout) do slice
            @dlf dlf_ucx_receive(
                peer::Ptr{Cvoid}, made::Ptr{Ptr{Cvoid}}, to::Ptr{Cvoid}, settings::Ref{dlf_options}, slice::Int64,
            )::Ptr{Cvoid}
        end
        return own_allocation(made[]; on_any_device=true)
    end
end

"""
    receive!(connection, dst; timeout=Inf, options...) -> dst

Receives the next tensor into a `Tensor` or a strided array, converting its type.
"""
receive!(connection::Connection, dst::Operand; timeout::Real=Inf, options...) =
    (receive_into(connection, as_tensor(dst), Options(; options...), Float64(timeout)); dst)

receive_into(connection::Connection, dst::Tensor, options::Options, timeout::Float64) = with_loan() do loan
    check_perm(options, dst)
    peer, to, settings = borrow(loan, connection), borrow(loan, dst), borrow(loan, options)
    in_slices(timeout) do slice
        @dlf dlf_ucx_receive_into(
            peer::Ptr{Cvoid}, to::Ptr{Cvoid}, settings::Ref{dlf_options}, slice::Int64,
        )::Ptr{Cvoid}
    end
end
