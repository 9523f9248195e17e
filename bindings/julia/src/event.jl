"A transfer that may still be running, with what it needs until it is known to have ended."
mutable struct Flight
    const event::Handle
    const background::Bool
    @atomic loan::Union{Loan,Nothing}
    @atomic failed::Bool
    @atomic reported::Bool # its failure has been thrown
end

"""
What a transfer returns with `async=true`. `wait` and `isready` throw if the transfer failed, and `fetch` waits and
gives `event.result`: what the call would have returned. Later work on the same stream may use that at once,
unless the transfer is in the background: nothing follows that until its event is waited for or ordered.

The transfer's tensors stay alive until it ends, even if they are closed, or dropped along with the event. A `Tensor`
that it writes knows of it, as does any that shares that memory: a blocking transfer that names no stream, such as
`Array(tensor)`, waits for it, and throws its failure if nothing has yet.
"""
struct Event{T}
    result::T
    flight::Flight
end

const EVENT_RELEASE = Entry(:dlf_event_release)

# The root of everything that a device may still be using, oldest first. A SpinLock never yields and holds off its
# thread's finalizers, so a finalizer can take it.
const IN_FLIGHT = Flight[]
const IN_FLIGHT_LOCK = Threads.SpinLock()
const SWEEP_IS_DUE = Threads.Atomic{Bool}(false)

"Follows a transfer that has just started, and takes what is in `loan`. Only a background one still needs contexts."
function track(done::Ptr{Cvoid}, loan::Loan, background::Bool)
    is_context(@nospecialize(object)) = !background && object isa Handle && object.noun === :context
    kept = Loan(filter(!is_context, loan.objects))
    filter!(is_context, loan.objects)
    flight = Flight(Handle(done, EVENT_RELEASE, :event), background, kept, false, false)
    @lock IN_FLIGHT_LOCK push!(IN_FLIGHT, flight)
    sweep_oldest()
    sweep_after_collection()
    return flight
end

"Whether the transfer ended within the time, and its error or NULL. An error means that it has ended."
function poll(flight::Flight, timeout_ns::Int)
    finished = Ref{Int32}(0)
    event = start_use(flight.event)
    error = @dlf dlf_event_wait(event.pointer::Ptr{Cvoid}, timeout_ns::Int64, finished::Ptr{Int32})::Ptr{Cvoid}
    end_use(event)
    ended = error != C_NULL || finished[] != 0
    # A transfer that a graph captured has not run, so it has not failed.
    code_of(error) in (nothing, :unsupported) || @atomic flight.failed = true
    loan = ended ? (@atomicswap flight.loan = nothing) : nothing
    loan === nothing || settle(loan)
    return ended, error
end

is_settled(flight::Flight) = (@atomic flight.loan) === nothing

has_news(flight::Flight) = (@atomic flight.failed) && !(@atomic flight.reported)

function has_ended(flight::Flight, timeout_ns::Int=0)
    is_settled(flight) && return true
    is_open(flight.event) || return false # at exit, Julia runs every finalizer
    ended, error = poll(flight, timeout_ns)
    @dlf dlf_error_release(error::Ptr{Cvoid})::Cvoid # a later wait repeats it
    return ended
end

# This takes constant time a transfer, however many are queued.
function sweep_oldest()
    while true
        oldest = @lock IN_FLIGHT_LOCK get(IN_FLIGHT, 1, nothing)
        oldest !== nothing && has_ended(oldest) || return
        @lock IN_FLIGHT_LOCK get(IN_FLIGHT, 1, nothing) === oldest && popfirst!(IN_FLIGHT)
    end
end

function sweep_all(_)
    SWEEP_IS_DUE[] = false
    foreach(has_ended, @lock IN_FLIGHT_LOCK copy(IN_FLIGHT))
    remaining = @lock IN_FLIGHT_LOCK length(filter!(!is_settled, IN_FLIGHT))
    remaining == 0 || sweep_after_collection()
    return nothing
end

# The object is garbage from the start, so the next collection runs its finalizer.
sweep_after_collection() = Threads.atomic_xchg!(SWEEP_IS_DUE, true) || finalizer(sweep_all, Ref(0))

# At exit Julia runs every finalizer, such as the one that unmaps a file, while the library's threads are still running.
finish_background() =
    foreach(flight -> flight.background && has_ended(flight, -1), @lock IN_FLIGHT_LOCK copy(IN_FLIGHT))

function ends_within(flight::Flight, timeout_ns::Int)
    ended, error = poll(flight, timeout_ns)
    error == C_NULL || @atomic flight.reported = true
    check(error)
    return ended
end

# How long a wait keeps other tasks off its thread. Not measured.
const WAIT_SLICE_NS = 1_000_000

function Base.wait(event::Event)
    while !ends_within(event.flight, WAIT_SLICE_NS)
        yield()
    end
end

Base.isready(event::Event) = ends_within(event.flight, 0)
Base.fetch(event::Event) = (wait(event); event.result)
Base.propertynames(::Event) = (:result,)
Base.show(io::IO, event::Event) = print(io, Event, has_ended(event.flight) ? "(ended)" : "(running)")
Base.deepcopy_internal(flight::Flight, ::IdDict) = flight

"Makes later work on `stream` wait for the event. For a staged transfer in the background, this call waits."
order(event::Event, stream) = with_loan() do loan
    @checked dlf_event_order(borrow(loan, event.flight.event)::Ptr{Cvoid}, borrow_stream(loan, stream)::Ptr{Cvoid})
end
