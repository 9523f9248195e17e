# Installs the package from a git URL into a depot and a project in this folder, and runs transpose.jl.
using Pkg

depot = joinpath(@__DIR__, "depot")
replace!(DEPOT_PATH, first(DEPOT_PATH) => depot)

# Pkg downloads a registry whenever it has none, needed or not. An empty one proves that it is not.
registry = mkpath(joinpath(depot, "registries", "Empty"))
write(joinpath(registry, "Registry.toml"), "name = \"Empty\"\nuuid = \"$(Base.UUID(1))\"\n[packages]\n")

ENV["JULIA_PKG_SERVER"] = ""
Pkg.offline()
Pkg.activate(@__DIR__)
Pkg.add(url="file://@REPOSITORY@", subdir="bindings/julia")

include("transpose.jl")
