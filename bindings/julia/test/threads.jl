# The main task has a thread to itself, so that a call which blocks in another task never holds it up.
@test Threads.nthreads(:default) >= 4 && Threads.threadpool() === :interactive

@testset "a long call does not stall the collector, and a close does not pull its tensor away" begin
    src, stream = Tensor(fill(7.0f0, 4, 2), "cuda"), new_stream()
    behind_gate(stream) do open
        reader = Threads.@spawn Array(src; stream)
        while census(:blocked_threads) == 0 && !istaskdone(reader)
            sleep(0.001)
        end
        close(src)
        GC.gc() # would never return if the call held the collector up
        close(Tensor(fill(-1.0f0, 4, 2), "cuda"; stream=:none))
        @test !istaskdone(reader)
        open()
        @test fetch(reader) == fill(7, 4, 2)
    end
end

@testset "threads transfer while collections are forced, and nothing is left" begin
    function round_trips(seed)
        return all(1:25) do i
            x = fill(Float32(100seed + i), 4, 2)
            event = Tensor(Tensor(x, "cuda_host"), "cuda"; perm=(2, 1), async=true)
            i % 8 == 0 && GC.gc(false)
            yield()
            Array(iseven(i) ? fetch(event) : event.result; perm=(2, 1)) == x
        end
    end
    counts() = (collect_garbage(); collect_garbage(); (live(:device_bytes), census(:queued), length(DLFerry.IN_FLIGHT)))
    @test round_trips(0)
    before = counts()
    @test all(fetch, [Threads.@spawn round_trips(seed) for seed in 1:8])
    @test counts() == before
end

@testset "a close that races with calls gives the right values or an error" begin
    x = fill(7.0f0, 4, 2)
    function until_closed(tensor, context, calls)
        try
            while Array(Tensor(tensor, context)) == x
                Threads.atomic_add!(calls, 1)
                yield()
            end
        catch failure
            return failure
        end
    end
    for round in 1:20
        tensor, context, calls = Tensor(x, "cuda"), Context("cuda"), Threads.Atomic{Int}(0)
        users = [Threads.@spawn until_closed(tensor, context, calls) for _ in 1:3]
        while calls[] < 3 && !any(istaskdone, users)
            sleep(0.001)
        end
        closed = iseven(round) ? tensor : context
        foreach(wait, [Threads.@spawn close(closed) for _ in 1:2])
        Tensor(zero(x), "cuda") # would get the same block
        @test all(user -> fetch(user) isa InvalidStateException, users)
    end
end

@testset "a program exits cleanly while another thread transfers" begin
    program = """
        using DLFerry
        started, tensor = Base.Event(), Tensor(zeros(Float32, 1 << 16), "cuda")
        Threads.@spawn while true
            Array(tensor)
            notify(started)
        end
        wait(started)
        """
    @test success(`$(Base.julia_cmd()) --threads=2,1 --project=$(Base.active_project()) -e $program`)
end
