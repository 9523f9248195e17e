const MEMORIES = ["cpu", "cuda", "cuda_host", "cuda_managed", "cuda:1"]

@testset "any strided array keeps its own axes, as a source and as a destination" begin
    forms = Any[
        identity,
        x -> view(x, 4:-1:2, 2, 1:2:3),
        x -> view(x, 2, 3, 1),
        x -> view(x, 1:0, :, :),
        x -> PermutedDimsArray(x, (3, 1, 2)),
        x -> transpose(view(x, :, :, 2)),
        x -> reshape(view(x, :, :, 2:3), 8, 5),
    ]
    for form in forms, memory in ["cpu", "cuda"]
        src = form(iota(Float32, 4, 5, 3))
        tensor = Tensor(src, memory)
        @test size(tensor) == size(src)
        @test all(splat(==), zip(Array(tensor), src))

        # Only the destination's own elements change.
        whole = zeros(Float32, 4, 5, 3)
        dst = form(whole)
        @test copyto!(dst, tensor) === dst
        @test whole == Float32[i in Array(tensor) ? i : 0 for i in iota(Float32, 4, 5, 3)]
        @test all(splat(==), zip(dst, src))
    end
end

@testset "perm is that of permutedims, from $from to $to" for from in MEMORIES, to in MEMORIES
    x = iota(Float32, 2, 3, 4)
    moved = ferry(Tensor(x, from), to; perm=(2, 3, 1), dtype=Float16)
    @test (size(moved), strides(moved), eltype(moved)) == ((3, 4, 2), (1, 3, 12), Float16)
    @test moved.device == Context(to).device
    @test Array{Float32}(moved) == permutedims(x, (2, 3, 1))
end

@testset "scale and bias broadcast as in Julia on $memory" for memory in ["cpu", "cuda"]
    x, scale, bias = iota(Float32, 2, 3), [0.5, 2.0], Float32[1 2 3]
    @test Array(Tensor(x, memory; scale, bias=Tensor(bias, memory))) == [1.5 3.5 5.5; 5 10 15]
    @test Array(Tensor(x, memory; scale=1 // 2)) == x / 2
end

@testset "saturate and round change the conversion" begin
    @test ferry!(zeros(UInt8, 2), [300, -5]) == [44, 251]
    @test ferry!(zeros(UInt8, 2), [300, -5]; saturate=true) == [255, 0]
    @test ferry!([0, 0], Float32[1.5, 2.5]) == [1, 2]
    @test ferry!([0, 0], Float32[1.5, 2.5]; round=true) == [2, 2]
end

@testset "lanes are a first axis" begin
    @test ferry!(zeros(Int8, 2, 3), [(1, 2), (3, 4), (5, 6)]) == [1 3 5; 2 4 6]
    pairs = Tensor([1 3 5; 2 4 6], "cpu"; dtype="int8x2")
    @test collect(pairs) == [(1, 2), (3, 4), (5, 6)]
    @test Array{Float32}(pairs) == [1 3 5; 2 4 6]
    @test Array{NTuple{2,Int8}}(ferry([1 3; 2 4], "cpu")) == [(1, 2), (3, 4)]
end

@testset "a batch mixes devices and types, and is checked whole" begin
    dsts = Any[zeros(Float32, 2, 3), Tensor(undef, Int16, (2,), "cuda")]
    @test DLFerry.ferry_batch!(dsts, (Tensor(iota(Float32, 2, 3), "cuda"), [7, 8])) === dsts
    @test dsts[1] == iota(Float32, 2, 3)
    @test Array(dsts[2]) == [7, 8]
    @test_throws "pair 1 of" DLFerry.ferry_batch!(dsts, (zeros(Float32, 2, 3), [7]))
    @test dsts[1] == iota(Float32, 2, 3)
    @test_throws DimensionMismatch DLFerry.ferry_batch!(dsts, Any[])
    @test DLFerry.ferry_batch!(Any[], Any[]) == []
end

@testset "indexes count from 1 along the last axis, unless they are ZeroBased" begin
    x = iota(Float32, 2, 5)
    src = Tensor(x, "cuda")
    for index in Any[[5, 1], Any[5, 0x01], 5:-4:1, (ZeroBased(Tensor([4, 0], memory)) for memory in MEMORIES[1:3])...]
        gathered = copyto!(Tensor(undef, Float32, (2, 2), "cuda"), src; src_index=index)
        @test Array(gathered) == [9 1; 10 2]
        @test Array(copyto!(Tensor(zero(x), "cuda"), gathered; dst_index=index)) == [1 0 0 0 9; 2 0 0 0 10]
    end
    @test ferry!(zeros(Float32, 2, 2), x; src_index=[false, true, false, false, true]) == [3 9; 4 10]
    @test_throws BoundsError ferry!(zeros(Float32, 2, 2), x; src_index=[true, true])
    @test_throws BoundsError ferry!(zeros(Float32, 2, 1), x; src_index=[0])
    @test_throws BoundsError ferry!(zeros(Float32, 2, 1), x; src_index=[6])
    @test_throws "perm is [2, 1], but an indexed" ferry!(zeros(Float32, 5, 1), x; src_index=[1], perm=(2, 1))

    skipping = copyto!(Tensor(zeros(Float32, 2, 3), "cuda"), src; src_index=ZeroBased(Tensor([-1, 4, -1], "cuda")))
    @test Array(skipping) == [0 9 0; 0 10 0]
    @test_throws "ZeroBased(index) if from 0" copyto!(skipping, src; src_index=Tensor([1, 2, 3], "cuda"))
end

@testset "a wrong size, type or device is an error with the library's message" begin
    x = iota(Float32, 2, 3)
    failure = failure_of(() -> ferry!(zeros(Float32, 4, 5), x))
    @test failure.code === :invalid_argument
    @test startswith(failure.msg, "dst has the shape [5, 4], but src gives [3, 2]")
    @test startswith(sprint(showerror, failure), "DLFerry.Error(:invalid_argument): $(failure.msg)\nThe library lists")
    @test failure_of(() -> ferry!([0, 0], ComplexF32[1, 2])).code === :unsupported
    @test failure_of(() -> ferry(x, "cuda:7")).code === :unavailable
    for name in ["abacus", "shape [1, 2]", "origin[1] is 99999999999999999999999"]
        @test occursin(name, failure_of(() -> ferry(x, name)).msg)
    end
    @test_throws "no permutation of 1:2" ferry(x, "cpu"; perm=(0, 1))
    @test_throws "no permutation of 1:2" Array(ferry(x, "cpu"); perm=(0, 1))
    @test_throws "must be one of (:none, :any)" ferry(x, "cpu"; stream=:fast)
    @test_throws MethodError ferry!(x, x; axes=(2, 1))
    for unstrided in Any[1:2, trues(2), view([1, 2], [2, 1]), ComplexF32[1 2]']
        @test_throws "has no strides" ferry!(unstrided, collect(unstrided))
    end
end

@testset "explain names the route" begin
    tensor = Tensor(undef, Float32, (2, 3), "cuda")
    @test startswith(DLFerry.explain(tensor, zeros(Float32, 2, 3)), "staged")
    @test startswith(DLFerry.explain(tensor, Tensor(tensor, "cuda")), "direct")
end
