@testset "views on $memory are those of an array" for memory in ["cpu", "cuda"]
    x = iota(Int32, 4, 3, 2)
    tensor = Tensor(x, memory)
    for change in (
        a -> reshape(a, 2, :), vec, a -> transpose(view(a, :, :, 2)), a -> transpose(view(a, :, 1, 1)),
        a -> reshape(view(a, 4:-1:1, 2:3, :), (2, 2, 1, 2, 2)), a -> reshape(view(a, 1:2:3, :, :), 3, 4),
        a -> reshape(view(a, 1:0, :, :), 0, 5), a -> reinterpret(Int16, view(a, 2:3, :, 1)),
        a -> reinterpret(Int64, a), a -> reinterpret(Float32, view(a, 1, :, :)),
    )
        @test Array(change(tensor)) == change(x)
    end
    @test Array(DLFerry.permuted(tensor, (3, 1, 2))) == permutedims(x, (3, 1, 2))
    @test sizeof(view(tensor, 1, :, :)) == 24 && pointer(vec(tensor)) == pointer(tensor)

    @test_throws DimensionMismatch reshape(tensor, 5, :)
    @test_throws "copy it first" vec(view(tensor, 1:3, :, :))
    @test_throws "no permutation" DLFerry.permuted(tensor, (2, 1))
    @test_throws "must be dense" reinterpret(Int64, view(tensor, 1:2:3, :, :))
    @test_throws "whole elements" reinterpret(Int64, view(tensor, 1:3, :, :))
    close(tensor)
    @test_throws InvalidStateException vec(tensor)
end

@testset "a view may have a packed type" begin
    nibbles = reinterpret("uint4", Tensor([0x21 0x65; 0x43 0x87], "cpu"))
    @test Array{Int}(view(nibbles, 3:4, :)) == [3 7; 4 8] && sizeof(view(nibbles, 1:3, 1)) == 2
end

@testset "a number fills a view, or the slices that an index names" begin
    tensor = Tensor(iota(Int32, 3, 2), "cuda")
    fill!(view(tensor, 1, :), 38 // 5; round=true)
    wait(ferry!(tensor, -1; dst_index=[3], axis=1, async=true))
    @test Array(tensor) == [8 8; 2 5; -1 -1]
    fill!(reinterpret("int32x3", view(tensor, :, 2)), 9)
    @test Array(tensor) == [8 9; 2 9; -1 9]
end
