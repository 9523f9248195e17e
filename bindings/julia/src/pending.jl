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

"A part of the memory that a tensor shares with its views."
struct Region
    memory::Handle
    addresses::UnitRange{Int}
end

# A Julia array has no handle, and can be read without this package.
region(tensor::Tensor) = handle(tensor) === nothing ? nothing : Region(keeper(handle(tensor)), addresses(tensor))

"One region for each tensor's memory, however many views of it there are, so that a run of a large batch stays cheap."
function merged_regions(tensors)
    covered = IdDict{Handle,UnitRange{Int}}()
    for part in Iterators.map(region, tensors)
        part === nothing && continue
        known = get(covered, part.memory, part.addresses)
        covered[part.memory] = min(first(known), first(part.addresses)):max(last(known), last(part.addresses))
    end
    return Region[Region(memory, range) for (memory, range) in covered]
end

"Whether a write has ended, and leaves no failure to report."
is_forgettable((flight, _)::Tuple{Any,UnitRange{Int}}) = is_settled(flight::Flight) && !has_news(flight::Flight)

note_write(flight::Flight, tensor::Tensor) = note_write(flight, region(tensor))
note_write(::Flight, ::Nothing) = nothing

function note_write(flight::Flight, (; memory, addresses)::Region)
    @lock IN_FLIGHT_LOCK begin
        # Doubling the limit keeps this at constant time on average.
        if length(memory.writes) >= memory.write_limit
            memory.write_limit = 2length(filter!(!is_forgettable, memory.writes)) + 1
        end
        push!(memory.writes, (flight, addresses))
    end
    return
end

"Waits for the transfers that write the tensor's memory, and throws a failure that nothing has thrown yet."
wait_for_writes(tensor::Tensor) = wait_for_writes(region(tensor))
wait_for_writes(::Nothing) = nothing

function wait_for_writes((; memory, addresses)::Region)
    writes = @lock IN_FLIGHT_LOCK isempty(filter!(!is_forgettable, memory.writes)) ? nothing : copy(memory.writes)
    writes === nothing && return
    for (flight::Flight, written) in writes
        isdisjoint(written, addresses) && continue
        while !has_ended(flight, WAIT_SLICE_NS)
            yield()
        end
        has_news(flight) && ends_within(flight, 0)
    end
end
