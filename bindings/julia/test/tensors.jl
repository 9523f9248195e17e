@testset "a tensor describes itself in Julia's order" begin
    tensor = Tensor(undef, "bfloat16", (2, 3), "cuda")
    @test (size(tensor), size(tensor, 2), size(tensor, 3), ndims(tensor), length(tensor)) == ((2, 3), 3, 1, 2, 6)
    @test (strides(tensor), tensor.dtype, tensor.device) == ((1, 2), DType("bfloat16"), "cuda:0")
    @test repr(tensor) == "2×3 DLFerry.Tensor of bfloat16 on cuda:0"
    @test size(Tensor(undef, Float32, ())) == ()
    @test_throws "Array{Float32}(tensor)" Array(Tensor(undef, "float8_e5m2", (1,)))
end

@testset "ferry shares memory where it can, and Tensor never does" begin
    x = iota(Float32, 2, 3)
    @test pointer(ferry(x, "cpu")) == pointer(x)
    @test pointer(Tensor(x, "cpu")) != pointer(x)
    for (from, to) in ["cuda" => "cuda", "cuda_host" => "cpu"]
        first = Tensor(x, from)
        second = ferry(first, to)
        @test pointer(second) == pointer(first)
        @test second.device == Context(to).device
        close(first)
        Tensor(zero(x), from) # would get the same block
        @test Array(second) == x
    end
end

# These two work in functions, since the interpreter keeps every value of a frame until that ends.
@testset "sharing again and again keeps only the first tensor" begin
    function shared_often()
        second = ferry(Tensor([1, 2], "cuda"), "cuda")
        return foldl((tensor, _) -> ferry(view(tensor, :), "cuda"), 1:3; init=second), WeakRef(DLFerry.handle(second))
    end
    tensor, watched = shared_often()
    collect_garbage()
    @test watched.value === nothing
    @test Array(tensor) == [1, 2]
end

@testset "a tensor keeps the memory of a Vector that grows" begin
    function shared_and_grown(@nospecialize(form))
        x = [1, 2]
        tensor, watched = ferry(form(x), "cpu"), WeakRef(x.ref.mem)
        resize!(x, 1000)
        return tensor, watched
    end
    cases = map(shared_and_grown, Any[identity, x -> view(x, 1:2), transpose, x -> reinterpret(UInt, view(x, :))])
    GC.gc()
    for (tensor, watched) in cases
        @test watched.value !== nothing && vec(Array(tensor)) == [1, 2]
    end
end

@testset "a view of a tensor is the view of its array" begin
    x = iota(Float32, 4, 5)
    tensor = Tensor(x, "cuda")
    reversed = view(tensor, 4:-1:1, :)
    @test Array(view(reversed, 2:4, 3)) == [11, 10, 9]
    @test Array(@view tensor[end, 2:end]) == [8, 12, 16, 20]
    @test size(view(tensor, 1:0, :)) == (0, 5)
    copyto!(view(tensor, :, 1), view(reversed, :, 1))
    @test Array(tensor)[1:5] == [4, 3, 2, 1, 5]
    @test_throws BoundsError view(tensor, 0:1, :)
    @test_throws BoundsError view(tensor, 1)

    packed = Tensor([1, 2, 3, 4], "cpu"; dtype="int4")
    @test Array{Int}(view(packed, 3:4)) == [3, 4]
    @test_throws "inside a byte" view(packed, 2:3)
end

@testset "a device pointer is wrapped, with its strides and offset" begin
    owner = Tensor(iota(Float32, 10), "cuda")
    wrapped = unsafe_wrap(Tensor, UInt(pointer(owner)), Float32, (2, 2), "cuda"; strides=(1, 3), byte_offset=12, owner)
    @test Array(wrapped) == [4 7; 5 8]
    fixed = unsafe_wrap(Tensor, pointer(owner), Float32, (2, 5), "cuda"; readonly=true, owner)
    @test Array(fixed) == iota(Float32, 2, 5)
    @test occursin("read-only", failure_of(() -> copyto!(view(fixed, :, 1), Float32[1, 2])).msg)
    @test_throws "2 axes, but 1 strides" unsafe_wrap(Tensor, pointer(owner), Float32, (2, 2), "cuda"; strides=(1,))
    @test failure_of(() -> unsafe_wrap(Tensor, C_NULL, Float32, (2,), "cuda")).code === :invalid_argument
end

@testset "DLPack structs go out and come in, with the axes reversed: legacy = $legacy" for legacy in (false, true)
    collect_garbage()
    before, x = live(:device_bytes), iota(Float32, 2, 3)
    tensor = Tensor(x, "cuda")
    managed = DLFerry.to_dlpack(tensor; legacy)
    @test_throws InvalidStateException DLFerry.to_dlpack(tensor)
    described = unsafe_load(Ptr{DLFerry.DLTensor}(managed + (legacy ? 0 : 32)))
    @test unsafe_wrap(Array, described.shape, described.ndim) == [3, 2]
    taken = DLFerry.from_dlpack(managed; legacy)
    @test Array(taken) == x
    close(taken)
    @test live(:device_bytes) == before
end

@testset "what Julia keeps alive is not given away, and a bad struct is not taken" begin
    @test_throws "depends on a Julia object" DLFerry.to_dlpack(ferry([1, 2], "cpu"))
    tensor = Tensor([1, 2], "cpu")
    sharing = ferry(tensor, "cpu")
    @test_throws "uses the tensor" DLFerry.to_dlpack(tensor)
    close(sharing)
    @test_throws "null pointer" DLFerry.from_dlpack(C_NULL)
    future = UInt32[2]
    @test GC.@preserve future failure_of(() -> DLFerry.from_dlpack(pointer(future))).code === :unsupported
end

@testset "use after close is an error" begin
    tensor = Tensor([1, 2], "cuda")
    part = view(tensor, 1:1)
    close(tensor)
    close(tensor)
    @test !isopen(tensor) && !isopen(part)
    @test endswith(repr(tensor), "(closed)")
    uses = Any[
        Array, pointer, t -> ferry(t, "cuda"), t -> Tensor(t, "cpu"), t -> view(t, :), t -> copyto!(t, [1, 2]),
        t -> ferry!([0, 0], [1, 2]; scale=t), t -> ferry!([0, 0], [1, 2]; src_index=ZeroBased(t)),
        t -> DLFerry.record_stream(t, 0),
    ]
    for use in uses, closed in (tensor, part)
        @test_throws InvalidStateException use(closed)
    end
end

@testset "the collector frees tensors, and runs when the GPU is full" begin
    collect_garbage()
    before = live(:device_bytes)
    limit_memory(32 << 20)
    try
        foreach(_ -> Tensor(undef, UInt8, (12 << 20,), "cuda"), 1:4)
        @test failure_of(() -> Tensor(undef, UInt8, (64 << 20,), "cuda")).code === :out_of_memory
    finally
        limit_memory(-1)
    end
    collect_garbage()
    @test live(:device_bytes) == before
end

@testset "allocating host memory runs the collector" begin
    collections = Base.gc_num().pause
    foreach(_ -> Tensor(undef, UInt8, (DLFerry.BYTES_PER_COLLECTION ÷ 2,)), 1:6)
    @test Base.gc_num().pause >= collections + 3
end
