failure_with(library) = withenv(() -> failure_of(DLFerry.version), "DLFERRY_LIBRARY" => library)

@testset "a missing library says where it was looked for, and what to do" begin
    failure = failure_with("/no such/\$folder/libdlferry.so.0")
    @test failure.code === :unavailable
    @test occursin(repr("/no such/\$folder/libdlferry.so.0") * ", from DLFERRY_LIBRARY", failure.msg)
    @test occursin("No such file", failure.msg)
    @test occursin("Install dlferry 0.2.0 or later", failure.msg)
end

@testset "an old library, or another one, is refused" begin
    @test occursin("too old: its version is 0.0.9", failure_with(ENV["DLFERRY_OLD_LIBRARY"]).msg)
    @test occursin("it lacks dlf_version", failure_with("libcuda.so.1").msg)
end

@testset "a failure to load is not final" begin
    @test DLFerry.version() >= pkgversion(DLFerry)
end

@testset "with DLFERRY_LIBRARY unset or empty, a library is looked for by its soname" begin
    absent = DLFerry.Library("libabsent.so.0", C_NULL)
    for unset in (nothing, "")
        failure = withenv(() -> failure_of(() -> DLFerry.opened(absent)), "DLFERRY_LIBRARY" => unset)
        @test startswith(failure.msg, "libabsent.so.0 on the loader's search path cannot be opened")
    end
end

@testset "UCX is opened only on first use, beside the library" begin
    @test !any(contains("dlferry-ucx"), Libdl.dllist())
    failure = withenv(() -> failure_of(() -> DLFerry.listen("secret")), "DLFERRY_LIBRARY" => "/nowhere/libdlferry.so.0")
    @test failure.code === :unavailable
    @test startswith(failure.msg, "\"/nowhere/libdlferry-ucx.so.0\"")
end
