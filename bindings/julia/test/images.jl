using DLFerry: Color, compress!, decompress!, rgb_to_yuv!, yuv_to_rgb!

@testset "red goes to the planes of NV12 and back" begin
    frame, red = zeros(UInt8, 2, 3), repeat(UInt8[255, 0, 0], 1, 2, 2)
    planes = view(frame, :, 1:2), view(frame, 1:2:2, 3:3), view(frame, 2:2:2, 3:3)
    rgb_to_yuv!(planes..., red; color=:bt709)
    @test frame == [63 63 102; 63 63 240]

    color = Color(:bt601; range=:full, siting=:center)
    wait(rgb_to_yuv!(planes..., red; color, background=true))
    @test frame == [76 76 85; 76 76 255]
    planar = Tensor(undef, UInt8, (2, 2, 3), "cuda")
    yuv_to_rgb!(planar, planes...; color, perm=(2, 3, 1), background=true)
    @test Array(planar)[2, 1, :] == [254, 0, 0]
    message = failure_of(() -> yuv_to_rgb!(red, planes...)).msg
    @test occursin("color", message) && !occursin("options.", message)
    @test_throws ":bt2020" yuv_to_rgb!(red, planes...; color=:srgb)
end

@testset "texels are compressed and decompressed" begin
    texels = repeat(UInt8[10 200 10 10 10 10], 1, 1, 4)
    blocks = fetch(compress!(zeros(UInt8, 8, 2, 1), texels, "BC4_UNORM"; background=true))
    @test decompress!(zero(texels), blocks, "BC4_UNORM") == texels
    @test_throws "no array format" compress!(blocks, texels, "BC8")
end

@testset "a whole array takes RGB as video, and an image as every level" begin
    frame = ferry!(CudaArray("NV12", (2, 2)), fill(0x80, 3, 2, 2); color=:bt709)
    @test ferry!(zeros(UInt8, 3, 2, 2), frame; color=Color(:bt709; range=:full)) == fill(126, 3, 2, 2)
    mipmapped = ferry!(CudaArray(Float32, (2, 2); levels=2), Float32[1 2; 3 6])
    level = DLFerry.part(mipmapped; level=2)
    @test ferry!(zeros(Float32, 1, 1), level) == [3;;]
    foreach(close, (frame, mipmapped, level))
end
