text_of(folder) = join(read(file, String) for file in readdir(folder; join=true))

const SOURCE = text_of(joinpath(pkgdir(DLFerry), "src"))
const LAYOUT = join(read(joinpath(ROOT, file), String) for file in ("abi/layout.c", "ucx/tests/layout.c"))

listed(macro_name) = [split(line[1], ", ") for line in eachmatch(Regex("^$macro_name\\((.*)\\);", "m"), LAYOUT)]

@testset "each struct has the listed size, fields and offsets" begin
    defined = eachmatch(r"^struct (\w+)"m, read(joinpath(pkgdir(DLFerry), "src", "abi.jl"), String))
    sizes, fields = [listed("SIZE"); listed("AT_LEAST")], listed("FIELD")
    @test !isempty(defined)
    for (name,) in defined
        T, c_name = getglobal(DLFerry, Symbol(name)), name == "DType" ? "DLDataType" : name
        @test [c_name, string(sizeof(T))] in sizes
        ours = map(1:fieldcount(T)) do i
            [c_name, "$(fieldname(T, i))", "$(fieldoffset(T, i))", "$(sizeof(fieldtype(T, i)))"]
        end
        @test ours == first(filter(field -> field[1] == c_name, fields), fieldcount(T))
    end
end

@testset "each constant has the listed value" begin
    ours = Dict("DLF_CUDA_PARTITION_NONE" => 0, "DLF_STREAM_NONE" => reinterpret(Int, DLFerry.DLF_STREAM_NONE))
    ours["DLF_STREAM_ANY"] = reinterpret(Int, DLFerry.DLF_STREAM_ANY)
    for name in (:DLF_SATURATE, :DLF_ROUND, :DLF_SOURCE_STREAM, :DLF_BACKGROUND, :DLF_SCALE_UP)
        ours[String(name)] = getglobal(DLFerry, name)
    end
    for (prefix, names, first) in (
        ("DLF_ERROR_", DLFerry.ERROR_CODES, 1), ("DLF_CUDA_PARTITION_", DLFerry.PARTITION_MECHANISMS, 1),
        ("DLF_COLOR_", DLFerry.COLOR_MATRICES, 1), ("DLF_RANGE_", DLFerry.COLOR_RANGES, 0),
        ("DLF_CHROMA_", DLFerry.CHROMA_FILTERS, 0), ("DLF_SITING_", DLFerry.CHROMA_SITINGS, 0),
    )
        for (number, name) in zip(Iterators.countfrom(first), names)
            ours[prefix*uppercase(String(name))] = number
        end
    end
    # Only plugins and libraries in C need these.
    is_for_c(name) = startswith(name, "DLF_PLUGIN_") || name in ("DLF_ONE_THREAD", "DLF_NON_TEMPORAL")
    theirs = Dict(name => parse(Int, value) for (name, value) in listed("VALUE") if !is_for_c(name))
    @test ours == theirs
end

@testset "every function of the library is bound" begin
    headers = text_of(joinpath(ROOT, "include", "dlferry"))
    declared = [found[1] for found in eachmatch(r"DLF_API [^(;]*\b(dlf_\w+)\(", headers)]
    bound = [found.match for found in eachmatch(r"dlf_\w+", SOURCE)]
    # A handle counts its own uses, from_dlpack converts a legacy tensor first, indexes are options, allocation
    # names a stream, one tensor goes to a peer as a batch, and the rest are for add-ons.
    unbound = sort(setdiff(declared, bound))
    @test unbound == [
        "dlf_context_retain", "dlf_copy_await", "dlf_copy_indexed", "dlf_error_create", "dlf_event_create",
        "dlf_event_record", "dlf_move_legacy",
        "dlf_plan_copy_indexed", "dlf_plugin_v1", "dlf_tensor_alloc",
        "dlf_ucx_receive", "dlf_ucx_receive_into", "dlf_ucx_send",
    ]
end

@testset "Base gains methods only for the package's own types, and no ambiguous copyto!" begin
    extended = unique(found[1] for found in eachmatch(r"^(?:function )?Base\.([\w!]+)[({]"m, SOURCE))
    @test "copyto!" in extended
    for name in extended, method in methods(getglobal(Base, Symbol(name)), DLFerry)
        @test occursin("DLFerry.", string(method.sig))
    end
    @test !any(Base.isambiguous(ours, other) for ours in methods(copyto!, DLFerry), other in methods(copyto!))
end
