# meson.build gives the environment that this needs. Arguments name the files to run, as in `events threads`.
module Tests

# Another process compiles the package, so that it has a user's settings and not those of this one.
if !Base.isprecompiled(Base.identify_package("DLFerry"))
    run(`$(first(Base.julia_cmd())) --startup-file=no --project=$(Base.active_project()) -e "using DLFerry"`)
end

using DLFerry, Libdl, Serialization, Test
using DLFerry: Context, CudaArray, DType, Event, Stream, ZeroBased

const ROOT = normpath(@__DIR__, "..", "..", "..")
const HAS_UCX = haskey(ENV, "DLFERRY_UCX_LIBRARY")

# The libraries are built in two folders, and installed in one.
let folder = mktempdir()
    HAS_UCX && symlink(ENV["DLFERRY_UCX_LIBRARY"], joinpath(folder, "libdlferry-ucx.so.0"))
    symlink(ENV["DLFERRY_LIBRARY"], joinpath(folder, "libdlferry.so.0"))
    ENV["DLFERRY_LIBRARY"] = joinpath(folder, "libdlferry.so.0")
end

iota(T, dims...) = reshape(T.(1:prod(dims)), dims)

"The `DLFerry.Error` that `f()` throws."
function failure_of(@nospecialize(f))
    try
        f()
    catch failure
        failure isa DLFerry.Error ? (return failure) : rethrow()
    end
    error("nothing was thrown")
end

"Collects twice: a finalizer of the first time may leave more garbage."
collect_garbage() = (GC.gc(); GC.gc())

include("driver.jl")

# loading.jl needs a process that has not opened the library yet.
const FILES = split("""
    loading abi names transfers defaults options tensors views contexts events plans arrays images threads ucx docs
    """)

started = time()
results = @testset verbose = true "DLFerry" begin
    @testset "$file" for file in (isempty(ARGS) ? FILES : ARGS)
        include("$file.jl")
        GC.gc() # not later, behind a gate: freeing an array waits for the GPU
    end
    @test census(:misuses) == 0
end

function count_cases(set)
    inner = filter(result -> result isa Test.DefaultTestSet, set.results)
    return isempty(inner) ? Int(set.n_passed > 0) : sum(count_cases, inner)
end

# A failure has thrown by now.
println(count_cases(results), " passed, 0 failed in ", round(time() - started; digits=1), "s")

end
