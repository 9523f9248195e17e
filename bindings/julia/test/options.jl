using DLFerry: ferry_batch!, quantize

const WEIGHTS = Float32[127 508; -3 4; 254 -1016; 8 16]

@testset "quantize gives values and scales that give the source back" begin
    values, scales = quantize(WEIGHTS, "cuda"; dtype=Int8, block=(2, 1), scale_dtype=Float32)
    @test Array(values) == [127 127; -3 1; 127 -127; 4 2] && Array(scales) == [1 4; 2 8]
    @test Array{Float32}(values; block=(2, 1), scale=scales) == WEIGHTS
    @test Array{Float32}(values; block=(2, 1), scale=[1 4; 2 8]) == WEIGHTS

    to_int8(; options...) = quantize(WEIGHTS, "cpu"; dtype=Int8, scale_dtype=Float32, options...)
    @test map(size, Tuple(to_int8(perm=(2, 1), block=(:, 3)))) == ((2, 4), (1, 2))
    @test_throws "block has 1 entries" to_int8(block=(2,))
    @test_throws "positive integer" to_int8(block=(-1, 2))
    @test_throws "use ferry!" to_int8(block=(2, 1), scale_out=scales)
    message = failure_of(() -> ferry!(values, WEIGHTS; block=(4, 1), scale_out=scales)).msg
    @test occursin("scale_out", message) && !occursin("options.", message)
end

@testset "scales may be rounded up, or have a second level" begin
    mxfp8 = (dtype="float8_e4m3fn", block=(2,), scale_dtype="float8_e8m0fnu")
    @test Array{Float32}(quantize(Float32[500, 1], "cpu"; mxfp8...).scales) == [1]
    @test Array{Float32}(quantize(Float32[500, 1], "cpu"; mxfp8..., scale_up=true).scales) == [2]

    wide, level = Float32[5376, 2688, 672, 336], fill(0.0f0)
    nvfp4 = (dtype="float4_e2m1fnx2", block=(2,), scale_dtype="float8_e4m3fn")
    values, scales = quantize(wide, "cpu"; nvfp4..., tensor_scale_out=level)
    @test size(values) == (2,) && level[] == 2
    @test ferry!(zero(wide), values; block=(2,), scale=scales, tensor_scale=2) == wide
end

@testset "a batch moves the indexed slices of every pool, along any axis" begin
    pools = [Tensor([1 4; 2 5; 3 6], "cuda"), Tensor([7; 8; 9;;], "cuda")]
    ferry_batch!(pools, pools; dst_index=[1], src_index=[false, false, true], axis=1)
    @test Array.(pools) == [[3 6; 2 5; 3 6], [9; 8; 9;;]]
    from = [0]
    plan = DLFerry.prepare_batch(pools, pools; dst_index=3:3, src_index=ZeroBased(ferry(from, "cpu")), axis=1)
    from[1] = 1
    @test Array.(run(plan)) == [[3 6; 2 5; 2 5], [9; 8; 8;;]]
    @test_throws BoundsError ferry_batch!(pools, pools; dst_index=[1], src_index=[4], axis=1)
    @test_throws "axis is 3" ferry_batch!(pools, pools; dst_index=[1], src_index=[2], axis=3)
    @test_throws "keep axis 1 in place" ferry!(pools[1], pools[1]; src_index=1:3, axis=1, perm=(2, 1))
end

@testset "each pair may have options of its own, which a plan reads afresh" begin
    dsts, scales, factor = Any[zeros(2, 4), zeros(4, 2), zeros(Int8, 4, 2), zeros(4, 2)], zeros(Float32, 1, 2), [1.0]
    pairs = [(; perm=(2, 1)), nothing, (; block=(:, 1), scale_out=scales), (; scale=factor)]
    plan = DLFerry.prepare_batch(dsts, fill(WEIGHTS, 4); pairs)
    factor[1] = 3
    run(plan)
    @test dsts[[1, 2, 4]] == [WEIGHTS', WEIGHTS, 3WEIGHTS] && scales == [2 8]
    @test ferry_batch!(dsts[2:2], [WEIGHTS]; pairs=[(; bias=1)]) == [WEIGHTS .+ 1]
    @test_throws "pairs has 4 entries" ferry_batch!(dsts[2:2], [WEIGHTS]; pairs)
    @test_throws "whole batch" ferry!(dsts[2], WEIGHTS; pairs=[nothing])
end

@testset "derived scales know of the transfer that writes them" begin
    src, values, scales = Tensor(Float32[254, 8], "cuda"), Tensor(Int8[0, 0], "cuda"), Tensor([0.0f0], "cuda_host")
    stream, pairs = Stream("cuda"), [(; block=(2,), scale_out=scales)]
    plan = DLFerry.prepare_batch([values], [src]; pairs)
    run(plan)
    batch() = ferry_batch!([values], [src]; pairs, stream, async=true)
    for transfer in (batch, () -> run(plan; stream, async=true))
        fill!(scales, 0)
        behind_gate(stream.native) do open
            transfer()
            reading = Threads.@spawn Array(scales)
            sleep(0.05)
            open()
            @test fetch(reading) == [2]
        end
    end
    foreach(close, (plan, stream))
end
