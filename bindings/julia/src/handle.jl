"""
An object of the library. It is released once it is closed and no call is using it, whichever comes last, so `close`
may race with anything. Nothing here locks or yields, since finalizers run it.
"""
mutable struct Handle
    const pointer::Ptr{Cvoid}
    const release::Entry
    const noun::Symbol
    @atomic state::Int # OPEN, plus USE for each use
    @atomic needs::Vector{Handle} # of which it has a use until it is released
    const writes::Vector{Tuple{Any,UnitRange{Int}}} # for a tensor's memory: each `Flight`, and the addresses it writes
    write_limit::Int # the length at which to drop those that have ended

    Handle(pointer::Ptr{Cvoid}, release::Entry, noun::Symbol) =
        finalizer(shut, new(pointer, release, noun, OPEN, Handle[], [], 0))
end

const OPEN = 1
const USE = 2

is_open(handle::Handle) = (@atomic handle.state) & OPEN != 0

@noinline refuse_closed(handle::Handle) = throw(InvalidStateException("the $(handle.noun) is closed", :closed))

function try_use(handle::Handle)
    state = @atomic handle.state
    while state & OPEN != 0
        state, swapped = @atomicreplace handle.state state => state + USE
        swapped && return true
    end
    return false
end

start_use(handle::Handle) = try_use(handle) ? handle : refuse_closed(handle)

end_use(handle::Handle) = (@atomic handle.state -= USE) == 0 ? release(handle) : nothing

shut(handle::Handle) = first(@atomic handle.state & ~OPEN) == OPEN ? release(handle) : nothing

function release(handle::Handle)::Nothing
    target = address(handle.release)
    @ccall gc_safe = true $target(handle.pointer::Ptr{Cvoid})::Cvoid
    foreach(end_use, @atomic handle.needs)
end

"Keeps `needed`, which the caller is using, until `handle` is released."
function depend(handle::Handle, needed::Handle)
    needed in (@atomic handle.needs) && return nothing
    @atomic needed.state += USE
    @atomic handle.needs vcat [needed]
    return nothing
end

"What has a `handle`, and so `close` and `isopen`."
abstract type Resource end

handle(resource::Resource) = getfield(resource, :handle)

"Releases it once the calls and transfers that use it have ended. Closing again does nothing, and later use throws."
Base.close(resource::Resource) = shut(handle(resource))
Base.isopen(resource::Resource) = is_open(handle(resource))
# A second owner of the same pointer would release it twice.
Base.deepcopy_internal(resource::Resource, ::IdDict) =
    throw(ArgumentError("a $(handle(resource).noun) cannot be deep-copied"))

"What one call needs: objects that the collector must leave, of which each `Handle` is in use."
struct Loan
    objects::Vector{Any}
end

Loan() = Loan([])

function borrow(loan::Loan, handle::Handle)
    push!(loan.objects, start_use(handle))
    return handle.pointer
end

borrow(loan::Loan, resource::Resource) = borrow(loan, handle(resource))

function borrow(loan::Loan, memory::Memory)
    push!(loan.objects, memory)
    return pointer(memory)
end

@noinline function settle(loan::Loan)
    for object in loan.objects
        object isa Handle && end_use(object)
    end
    empty!(loan.objects)
    return nothing
end

"Runs `f(loan)`. Each pointer from `borrow(loan, x)` is valid until it returns."
function with_loan(f::F) where {F}
    loan = Loan()
    try
        return f(loan)
    finally
        settle(loan)
    end
end

"Runs `f(pointer)` while the resource cannot be released."
with_pointer(f::F, resource) where {F} = with_loan(loan -> f(borrow(loan, resource)))

"The pointer that `f(out)` writes. The collector cannot see device memory, so it runs when that is short."
function made_by(f::F) where {F}
    made = Ref(C_NULL)
    try
        f(made)
    catch failure
        failure isa Error && failure.code === :out_of_memory || rethrow()
        GC.gc()
        f(made)
    end
    return made[]
end
