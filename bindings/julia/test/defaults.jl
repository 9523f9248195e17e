# What a call with default settings must get right, or refuse.

@testset "an array that computes its elements gives those, and not what it stores" begin
    z = ComplexF32[1+im 2-3im; 4im 5]
    for lazy in Any[
        z', z[:, 1]', view(z', :, 1), vec(z'), PermutedDimsArray(z', (2, 1)), reinterpret(Float32, z'), view(z', 1, 2),
        [1, -2, 3] .> 0, view(trues(3), 2:3), 1:3, 0.5:2.5, view([1, 2, 3], [3, 1]),
    ]
        @test vec(Array(ferry(lazy, "cuda"))) == vec(collect(lazy))
    end
    @test_throws "cannot hold missing" ferry([1.0, missing], "cpu")
end

"Like StaticArrays' SVector, it gives the address of a copy."
struct PlainPair <: DenseVector{Int}
    values::NTuple{2,Int}
end
Base.size(::PlainPair) = (2,)
Base.cconvert(::Type{Ptr{Int}}, pair::PlainPair) = Ref(pair)
Base.unsafe_convert(::Type{Ptr{Int}}, held::Base.RefValue{PlainPair}) = Ptr{Int}(pointer_from_objref(held))

@testset "what is immutable is read, and never written" begin
    text = string(:ab, 'c')
    for fixed in Any[codeunits(text), view(codeunits(text), 1:2), ferry(codeunits(text), "cpu"), PlainPair((97, 98))]
        @test Array(Tensor(fixed, "cuda"))[1:2] == [97, 98]
        @test_throws "read-only" ferry!(fixed, zeros(UInt8, size(fixed)))
    end
    @test text == "abc"
end

@testset "a Bool is never read as 0 or 1 in an index" begin
    tensor = Tensor([5, 6], "cpu")
    @test ferry!([0], tensor; src_index=BitVector([0, 1])) == [6]
    @test_throws ArgumentError ferry!([0, 0], tensor; src_index=Any[true, true])
    @test_throws "bool" ferry!([0, 0], tensor; src_index=ZeroBased(Tensor([true, false], "cpu")))
    @test_throws "no Bool" view(tensor, true)
    @test_throws "no Bool" view(tensor, false:true)
end

@testset "an index is not counted from 1 on an axis that starts elsewhere" begin
    shifted = view([5, 6, 7], Base.IdentityUnitRange(2:3))
    @test_throws "starts at 2" ferry!([0], shifted; src_index=[2])
end

@testset "scaled integers need a type" begin
    bytes = Tensor(UInt8[200], "cpu")
    @test_throws "Array{Float32}" Array(bytes; scale=1 / 255)
    @test_throws "Array{Float32}" Array(Tensor([(1, 2)], "cpu"); bias=0.5)
    @test_throws "dtype" ferry(bytes, "cpu"; scale=1 / 255)
    @test Array{Float32}(bytes; scale=1 / 400) == [0.5]
end

@testset "a batch reads its sources first, and refuses destinations that collide" begin
    x = [0 1 2]
    a, b, c = eachcol(x)
    DLFerry.ferry_batch!([b, c], [a, b])
    @test failure_of(() -> DLFerry.ferry_batch!([a, a], [b, c])).code === :invalid_argument
    @test x == [0 0 1]
end

@testset "an empty perm suits only a scalar" begin
    x = [1, 2]
    @test_throws "perm is empty" ferry(x, "cpu"; perm=())
    @test_throws "perm is empty" Tensor(x, "cpu"; perm=())
    @test_throws "perm is empty" ferry!(x, x; perm=())
    @test_throws "perm is empty" DLFerry.ferry_batch!([x], [x]; perm=())
    @test_throws "perm is Int64[]" ferry!(x, copy(x); perm=(), src_index=1:2)
    @test Array(Tensor(fill(7), "cpu"; perm=())) == fill(7)
end

@testset "a tensor can be deep-copied and serialized: $dtype on $memory" for (dtype, memory) in [
    "float32" => "cpu", "bfloat16" => "cuda:1", "int4" => "cuda_host",
]
    tensor = view(Tensor([1, 2, 3], memory; dtype), 3:-1:1)
    buffer = IOBuffer()
    serialize(buffer, (tensor, :after))
    (restored, after), copied = deserialize(seekstart(buffer)), deepcopy([tensor, tensor])
    @test after === :after && copied[1] === copied[2]
    close(tensor)
    for result in Any[restored, copied[1]]
        @test (result.dtype, result.device, Array{Int}(result)) == (tensor.dtype, tensor.device, [3, 2, 1])
    end
end

@testset "a view of a context that was reset says so" begin
    whole = Tensor([1, 2], "cuda:1")
    parts = Any[view(whole, 1:1), ferry(whole, "cuda:1")]
    driver_call("cuDevicePrimaryCtxReset", Any[1])
    for part in parts
        @test failure_of(() -> Array(part)).code === :device_lost
    end
end

@testset "memory that a consumer releases is not reused while its stream may read it" begin
    DLFerry.trim("cuda")
    tensor = Tensor([1, 2], "cuda")
    address = pointer(tensor)
    close(DLFerry.from_dlpack(DLFerry.to_dlpack(tensor)))
    @test pointer(Tensor([1, 2], "cuda")) != address
end

@testset "a message names the keyword" begin
    @test startswith(failure_of(() -> ferry!([0, 0], [1, 2]; perm=(2, 1))).msg, "perm has 2 entries")
end
