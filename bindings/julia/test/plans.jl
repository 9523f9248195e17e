# Prepared transfers, background transfers, and streams of one's own.

@testset "a plan reads its source, index and factor afresh" begin
    dst, src, index, scale = zeros(Float32, 2), [1, 2, 3], [2, 0], Float32[1, 0]
    plan = DLFerry.prepare(dst, src; src_index=ZeroBased(ferry(index, "cpu")), scale=view(scale, 1))
    @test dst == [0, 0]
    @test run(plan) === dst && dst == [3, 1]
    src[1], index[1], scale[1] = 5, 1, 10
    @test fetch(run(plan; background=true)) == [20, 50]
    @test !isempty(DLFerry.explain(plan))
    close(plan)
    @test_throws InvalidStateException run(plan)
end

@testset "a plan refuses what it could not read afresh, and streams" begin
    dst, src = zeros(Float32, 2), [1, 2]
    @test_throws "would not see this index" DLFerry.prepare(dst, src; src_index=[2, 1])
    @test_throws "has no strides" DLFerry.prepare(dst, src; scale=1.0:2.0)
    @test_throws "has no strides" DLFerry.prepare(dst, trues(2))
    @test_throws "stream" DLFerry.prepare(dst, src; stream=:none)
    @test run(DLFerry.prepare(dst, src; src_index=2:-1:1, bias=0.5)) == [2.5, 1.5]
end

@testset "a plan's tensors live until it is closed and its runs have ended" begin
    stream, dst = Stream(), Tensor([0, 0], "cuda")
    collect_garbage()
    before = live(:pinned_bytes)
    behind_gate(stream.native) do open
        src = Tensor([1, 2], "cuda_host")
        plan = DLFerry.prepare_batch([view(dst, 1:1), view(dst, 2:2)], [view(src, 2:2), view(src, 1:1)])
        close(src)
        event = run(plan; stream, async=true)
        close(plan)
        close(Tensor([-1, -1], "cuda_host")) # would get the same block
        @test !isready(event)
        @async open()
        @test Array(view(dst, 2:2)) == [1]
    end
    @test live(:pinned_bytes) == before
    @test Array(dst) == [2, 1]
end

@testset "a background transfer returns at once, and keeps what it uses" begin
    function from_dropped_array(stream)
        x = Int32[1, 2, 3]
        return Tensor(x, "cuda"; stream, background=true).result, WeakRef(x.ref.mem)
    end
    stream, array, texels = Stream(), CudaArray(Int32, (3,)), zeros(Int32, 3)
    wait(ferry!(array, Int32[4, 5, 6]; background=true))
    @test_throws "background" ferry(texels, "cuda"; background=true)
    behind_gate(stream.native) do open
        uploaded, watched = fetch(@async from_dropped_array(stream))
        event = ferry!(texels, array; stream, background=true)
        close(array)
        collect_garbage()
        @test watched.value !== nothing && !isready(event)
        open()
        @test Array(uploaded) == [1, 2, 3]
        @test fetch(event) == [4, 5, 6]
    end
end

@testset "exit waits for a background transfer before any finalizer runs" begin
    program = """
        using DLFerry
        dst = finalizer(dst -> Core.print(all(isone, dst[1<<14:1<<14:end]) ? "written" : "torn"), zeros(Float32, 1 << 24))
        ferry!(dst, ones(UInt8, 1 << 24); background=true)
        """
    # The child would inherit --compile=min, and interpreting the loop that fills so large an array takes minutes.
    @test read(`$(Base.julia_cmd()) --compile=yes --project=$(Base.active_project()) -e $program`, String) == "written"
end

@testset "a stream of one's own runs while another is held up, and is given back" begin
    held, free = Stream(), Stream(Context("cuda"))
    pinned, src = Tensor([0], "cuda_host"), Tensor([7], "cuda")
    behind_gate(held.native) do _
        event = copyto!(pinned, src; stream=free, async=true)
        wait(free)
        @test unsafe_load(pointer(pinned)) == 7 && isready(event)
    end
    collect_garbage()
    streams = census(:streams)
    close(free)
    foreach(_ -> close(Stream()), 0:streams)
    @test census(:streams) == streams
    @test_throws InvalidStateException copyto!(pinned, src; stream=free)
    @test_throws DLFerry.Error Stream("cpu")
    close(held)
end
