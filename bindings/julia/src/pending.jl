# Which asynchronous transfers may still be writing a tensor's memory. The lists are under IN_FLIGHT_LOCK.

"From a tensor's lowest address to its highest."
function addresses(tensor::Tensor)
    (; data, byte_offset, ndim) = layout(tensor)
    extents, bits = getfield(tensor, :extents), element_bits(tensor)
    low, high = 0, isempty(tensor) ? 0 : bits
    for axis in 1:(isempty(tensor) ? 0 : ndim)
        reach = (extents[axis] - 1) * extents[ndim+axis] * bits
        low, high = low + min(reach, 0), high + max(reach, 0)
    end
    first = (UInt(data) + byte_offset) % Int
    return first+fld(low, 8):first+cld(high, 8)-1
end

"Whether a write has ended, and leaves no failure to report."
is_forgettable((flight, _)::Tuple{Any,UnitRange{Int}}) = is_settled(flight::Flight) && !has_news(flight::Flight)

function note_write(flight::Flight, tensor::Tensor)
    handle(tensor) === nothing && return
    memory, written = keeper(handle(tensor)), addresses(tensor)
    @lock IN_FLIGHT_LOCK begin
        # Doubling the limit keeps this at constant time on average.
        if length(memory.writes) >= memory.write_limit
            memory.write_limit = 2length(filter!(!is_forgettable, memory.writes)) + 1
        end
        push!(memory.writes, (flight, written))
    end
    return
end

"Waits for the transfers that write the tensor's memory, and throws a failure that nothing has thrown yet."
function wait_for_writes(tensor::Tensor)
    handle(tensor) === nothing && return
    memory = keeper(handle(tensor))
    writes = @lock IN_FLIGHT_LOCK isempty(filter!(!is_forgettable, memory.writes)) ? nothing : copy(memory.writes)
    writes === nothing && return
    wanted = addresses(tensor)
    for (flight::Flight, written) in writes
        isdisjoint(written, wanted) && continue
        while !has_ended(flight, WAIT_SLICE_NS)
            yield()
        end
        has_news(flight) && ends_within(flight, 0)
    end
end
