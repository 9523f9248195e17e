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

# The connections that have made calls in the background. Those calls might never end, and Julia waits for them at exit.
const BUSY_CONNECTIONS = WeakKeyDict{Handle,Nothing}()
const CLOSES_AT_EXIT = Threads.Atomic{Bool}(false)

function close_at_exit(connection::Connection)
    BUSY_CONNECTIONS[handle(connection)] = nothing
    Threads.atomic_xchg!(CLOSES_AT_EXIT, true) && return
    atexit(() -> foreach(close ∘ Connection, collect(keys(BUSY_CONNECTIONS))))
end

"Makes `call(peer, timeout_ns, done)`, which gives a `dlf_error`. In the background the result is a `Flight`."
function exchange(call::F, loan::Loan, connection::Connection, options::Options, timeout::Float64, written) where {F}
    peer, async = borrow(loan, connection), in_background(options)
    async && close_at_exit(connection)
    return start(loan, options, async, written) do done
        async || return in_slices(slice -> call(peer, slice, done), timeout)
        timeout_ns = nanoseconds(timeout, "timeout")
        check(call(peer, timeout_ns == typemax(Int64) ? -1 : timeout_ns, done))
    end
end

"""
    send(connection, x; dtype, timeout=Inf, async=false, options...)

Sends a `Tensor` or an array, with the options of [`ferry!`](@ref) but `dst_index`. On return the peer has all of it.

With `async=true`, every send and receive returns a `DLFerry.Event` at once. Such calls run in order, and sending does
not hold up receiving. If one fails, so do those that are queued behind it in its direction.
"""
send(connection::Connection, src::Operand; options...) = send_batch(connection, (src,); options...)

"""
    send_batch(connection, xs; pairs, dtype, timeout=Inf, async=false, options...)

Sends many tensors as one message. `src_index` applies to each, and `pairs` is as in [`ferry_batch!`](@ref).
"""
function send_batch(
    connection::Connection, srcs; dtype=nothing, timeout::Real=Inf, background::Bool=false, async::Bool=background,
    options...,
)
    from, given = vec(Tensor[as_source(src) for src in srcs]), batch_options(srcs, srcs; background=async, options...)
    flight = send_from(connection, from, result_dtype(dtype), given, Float64(timeout))
    return async ? Event(nothing, flight::Flight) : nothing
end

function send_from(connection::Connection, srcs::Vector{Tensor}, dtype::DType, options::Options, timeout::Float64)
    foreach(src -> check_perm(options, src), srcs)
    return with_loan() do loan
        count, from = length(srcs), Ptr{Cvoid}[borrow(loan, src) for src in srcs]
        settings = borrow(loan, options, dtype; blocks=!in_background(options), count)
        exchange(loan, connection, options, timeout, ()) do peer, timeout_ns, done
            @dlf dlf_ucx_send_batch(
                peer::Ptr{Cvoid}, count::Csize_t, from::Ptr{Ptr{Cvoid}}, settings::Ref{dlf_options}, timeout_ns::Int64,
                done::Ptr{Ptr{Cvoid}},
            )::Ptr{Cvoid}
        end
    end
end

const BATCH_RELEASE = Entry(:dlf_ucx_batch_release)

"The result of a receive into new tensors, which `fetch` of its event gives up."
struct Arrival
    batch::Handle
    is_batch::Bool
    tensors::Vector{Tensor}
    taking::ReentrantLock
end

function take_tensors(arrival::Arrival)
    @lock arrival.taking if try_use(arrival.batch)
        batch = arrival.batch.pointer
        for i in 0:Int(@dlf dlf_ucx_batch_count(batch::Ptr{Cvoid})::Csize_t)-1
            made = @dlf dlf_ucx_batch_take(batch::Ptr{Cvoid}, i::Csize_t)::Ptr{Cvoid}
            push!(arrival.tensors, own_allocation(made; on_any_device=true))
        end
        shut(arrival.batch)
        end_use(arrival.batch)
    end
    return arrival.is_batch ? arrival.tensors : only(arrival.tensors)
end

Base.fetch(event::Event{Arrival}) = (wait(event); take_tensors(event.result))

"""
    receive(connection, device="cpu"; dtype, timeout=Inf, async=false, options...) -> Tensor

Receives the next tensor into a new one on `device`. With `async=true`, `fetch` of the event gives it.
"""
receive(connection::Connection, device::Device="cpu"; options...) = receive_new(connection, device, false; options...)

"""
    receive_batch(connection, device="cpu"; pairs, dtype, timeout=Inf, async=false, options...) -> Vector{Tensor}

As [`receive`](@ref), for any number of tensors.
"""
receive_batch(connection::Connection, device::Device="cpu"; options...) =
    receive_new(connection, device, true; options...)

function receive_new(
    connection::Connection, device::Device, is_batch::Bool; dtype=nothing, timeout::Real=Inf, background::Bool=false,
    async::Bool=background, options...,
)
    given = Options(; background=async, options...)
    return arrive(connection, device, is_batch, result_dtype(dtype), given, Float64(timeout))
end

function arrive(connection::Connection, device::Device, is_batch::Bool, dtype::DType, options::Options, timeout)
    has_empty_perm(options) && throw(ArgumentError("perm is empty, which suits only a scalar; leave it out"))
    count = !is_batch ? 1 : options.pairs === nothing ? -1 : length(options.pairs)
    made = Ref(C_NULL) # no second try when memory is short: that would take the tensors after these
    flight = with_loan() do loan
        to = borrow_context(loan, device)
        settings = borrow(loan, options, dtype; blocks=!in_background(options), count)
        exchange(loan, connection, options, timeout, ()) do peer, timeout_ns, done
            @dlf dlf_ucx_receive_batch(
                peer::Ptr{Cvoid}, count::Int64, made::Ptr{Ptr{Cvoid}}, to::Ptr{Cvoid}, settings::Ref{dlf_options},
                timeout_ns::Int64, done::Ptr{Ptr{Cvoid}},
            )::Ptr{Cvoid}
        end
    end
    arrival = Arrival(Handle(made[], BATCH_RELEASE, :batch), is_batch, Tensor[], ReentrantLock())
    return flight === nothing ? take_tensors(arrival) : Event(arrival, flight::Flight)
end

"""
    receive!(connection, dst; timeout=Inf, async=false, options...) -> dst

Receives the next tensor into a `Tensor` or a strided array, with the options of [`ferry!`](@ref) but `src_index`.
"""
function receive!(connection::Connection, dst::Operand; options...)
    result = receive_batch!(connection, (dst,); options...)
    return result isa Event ? Event(dst, result.flight) : dst
end

"""
    receive_batch!(connection, dsts; pairs, timeout=Inf, async=false, options...) -> dsts

Receives each tensor of the next batch into its partner in `dsts`. `dst_index` applies to each.
"""
function receive_batch!(
    connection::Connection, dsts; timeout::Real=Inf, background::Bool=false, async::Bool=background, options...,
)
    to, given = vec(Tensor[as_tensor(dst) for dst in dsts]), batch_options(dsts, dsts; background=async, options...)
    flight = receive_into(connection, to, given, Float64(timeout))
    return async ? Event(dsts, flight::Flight) : dsts
end

function receive_into(connection::Connection, dsts::Vector{Tensor}, options::Options, timeout::Float64)
    foreach(dst -> check_perm(options, dst), dsts)
    return with_loan() do loan
        count, to = length(dsts), Ptr{Cvoid}[borrow(loan, dst) for dst in dsts]
        settings = borrow(loan, options; blocks=!in_background(options), count)
        exchange(loan, connection, options, timeout, dsts) do peer, timeout_ns, done
            @dlf dlf_ucx_receive_batch_into(
                peer::Ptr{Cvoid}, count::Csize_t, to::Ptr{Ptr{Cvoid}}, settings::Ref{dlf_options}, timeout_ns::Int64,
                done::Ptr{Ptr{Cvoid}},
            )::Ptr{Cvoid}
        end
    end
end
