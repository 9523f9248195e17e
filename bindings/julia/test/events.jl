const STREAM, OTHER_STREAM = new_stream(), new_stream()

filled(value, memory="cuda") = Tensor(fill(Float32(value), 4, 2), memory)
holds(tensor, value) = Array(tensor) == fill(Float32(value), 4, 2)

"Queues `transfer(src)` from pinned memory with a finalizer, drops that and the event, and gives the destination."
function from_dropped_source(@nospecialize(transfer), freed)
    pinned = filled(7, "cuda_host")
    address = pointer(pinned)
    owner = finalizer(Ref(pinned)) do owner
        unsafe_store!(address, -1)
        close(owner[])
        freed[] = true
    end
    return transfer(unsafe_wrap(Tensor, address, Float32, (4, 2), "cuda_host"; owner)).result
end

@testset "a dropped source lives until its transfer ends: $name" for (name, transfer) in Any[
    "copy" => src -> copyto!(filled(0), src; stream=STREAM, async=true),
    "view" => src -> copyto!(filled(0), view(src, 4:-1:1, :); stream=STREAM, async=true),
    "batch" => src -> DLFerry.ferry_batch!([filled(0)], [src]; stream=STREAM, async=true),
    "indexed" => src -> copyto!(filled(0), src; src_index=[2, 1], stream=STREAM, async=true),
    "clone" => src -> Tensor(src, "cuda"; stream=STREAM, async=true),
]
    freed, dst = Ref(false), Ref{Any}()
    behind_gate(STREAM) do _
        # In a task of its own, so that no stack still refers to the source.
        dst[] = fetch(@async from_dropped_source(transfer, freed))
        collect_garbage()
        @test !freed[]
        @test census(:queued) > 1
    end
    collect_garbage()
    @test freed[]
    @test holds(dst[] isa Vector ? only(dst[]) : dst[], 7)
end

@testset "a closed source is freed once its transfer is waited for" begin
    dst = filled(0)
    before = live(:pinned_bytes)
    behind_gate(STREAM) do open
        src = filled(7, "cuda_host")
        event = copyto!(dst, src; stream=STREAM, async=true)
        close(src)
        close(filled(-1, "cuda_host")) # would get the same block
        @test !isready(event)
        @test repr(event) == "DLFerry.Event(running)"
        # The wait lets this task run, on the same thread.
        @async open()
        @test fetch(event) === dst
        @test isready(event)
    end
    @test live(:pinned_bytes) == before
    @test holds(dst, 7)
end

@testset "a ZeroBased index is read when the work runs" begin
    dst, src, index = Tensor([0], "cuda"), Tensor([5, 6, 7], "cuda"), Tensor([0], "cuda_host")
    behind_gate(STREAM) do open
        event = copyto!(dst, src; src_index=ZeroBased(index), stream=STREAM, async=true)
        unsafe_store!(pointer(index), 2)
        close(index)
        open()
        @test Array(fetch(event)) == [7]
    end
end

@testset "later transfers forget those that have ended, without a collection" begin
    dst, src = filled(0), filled(1)
    for _ in 1:20
        copyto!(dst, src; stream=STREAM, async=true)
        cuda("cuStreamSynchronize", STREAM)
    end
    @test length(DLFerry.IN_FLIGHT) <= 1
end

@testset "another stream follows the source's stream, or an event" begin
    for by_event in (false, true)
        sevens, middle, dst = filled(7), filled(0), filled(0)
        behind_gate(STREAM) do open
            first = copyto!(middle, sevens; stream=STREAM, async=true)
            by_event && DLFerry.order(first, OTHER_STREAM)
            source_stream = by_event ? nothing : STREAM
            second = copyto!(dst, middle; stream=UInt(OTHER_STREAM), source_stream, async=true)
            @test !any(_ -> isready(second), 1:20)
            open()
            wait(second)
        end
        @test holds(dst, 7)
    end
end

@testset "stream = :none waits for nothing" begin
    src = filled(7)
    legacy = C_NULL
    behind_gate(legacy) do _
        @test Array(src; stream=:none) == fill(7, 4, 2)
    end
end

@testset "a block that a stream still reads is not reused, even if a view recorded it" begin
    dst, src = filled(0), Tensor(filled(7), "cuda"; stream=STREAM)
    others = filled(-1)
    reader = Context("cuda")
    stream = reader.stream
    behind_gate(stream) do open
        cuda("cuMemcpyAsync", pointer(dst), pointer(src), 32, stream)
        sharing = ferry(src, "cuda"; stream=:none)
        DLFerry.record_stream(view(sharing, :, 1), reader)
        foreach(close, Any[reader, sharing, src])
        overwriting = Tensor(others, "cuda"; stream=STREAM, async=true)
        open()
        wait(overwriting)
    end
    @test holds(dst, 7)
end

@testset "a late failure comes from every wait" begin
    context = DLFerry.create_context()
    dst, src = filled(0, context), filled(1, context)
    fault_next_work(700)
    event = copyto!(dst, src; stream=context, async=true)
    for use in (wait, isready, fetch)
        failure = failure_of(() -> use(event))
        @test (failure.code, failure.native_code) == (:device_lost, 700)
    end
    foreach(close, Any[dst, src, context])
end

@testset "every alias of a tensor waits for the transfer that writes it" begin
    pinned, src = filled(0, "cuda_host"), Tensor(Float32[7, 7, 7, 7], "cuda")
    alias = ferry(pinned, "cpu")
    behind_gate(STREAM) do open
        event = copyto!(view(pinned, :, 1), src; stream=STREAM, async=true)
        @test Array(view(alias, :, 2)) == zeros(4) && !isready(event)
        @async open()
        @test Array(alias)[:, 1] == [7, 7, 7, 7]
    end
end

@testset "a failure that nothing waited for comes from reading the destination, once" begin
    context = DLFerry.create_context()
    dst, src = filled(0, "cuda_host"), filled(1, context)
    fault_next_work(700)
    copyto!(dst, src; stream=context, async=true)
    collect_garbage()
    @test failure_of(() -> Array(dst)).code === :device_lost
    @test holds(dst, 0)
    foreach(close, Any[dst, src, context])
end

@testset "a bad index on the GPU comes from the call, its event or its destination" begin
    dst, src, src_index = Tensor([0, 0], "cuda"), Tensor([1, 2, 3], "cuda"), ZeroBased(Tensor([1, 7], "cuda"))
    @test failure_of(() -> copyto!(dst, src; src_index)).code === :invalid_argument
    @test failure_of(() -> wait(copyto!(dst, src; src_index, async=true))).code === :invalid_argument
    copyto!(dst, src; src_index, async=true)
    @test failure_of(() -> Array(dst)).code === :invalid_argument
    @test Array(dst) == [2, 0]
end

@testset "a captured transfer is no failure" begin
    dst, src, graph, relaxed = filled(1), filled(2), Ref(C_NULL), 2
    cuda("cuStreamBeginCapture", STREAM, relaxed)
    copyto!(dst, src; stream=STREAM, async=true)
    cuda("cuStreamEndCapture", STREAM, graph)
    cuda("cuGraphDestroy", graph[])
    @test holds(dst, 1)
end
