"""
    DLFerry.Error

A failure of the library. `code` is `:invalid_argument`, `:unsupported`, `:unavailable`, `:out_of_memory`, `:device`,
`:device_lost`, `:internal`, `:timeout` or `:disconnected`. `native_code` is the driver's own code or 0. `msg` is the
library's own text, which lists axes last first and counts from 0.
"""
struct Error <: Exception
    code::Symbol
    msg::String
    native_code::Int32
end

function Base.showerror(io::IO, error::Error)
    print(io, "DLFerry.Error(:", error.code, "): ", error.msg)
    if error.code === :invalid_argument && any(isdigit, error.msg)
        print(io, "\nThe library lists axes last first and counts from 0: its shape [3, 2] is Julia's size (2, 3).")
    end
end

const OLDEST_VERSION = v"0.2.0"

"A shared library that is opened on first use, and never closed."
mutable struct Library
    const soname::String
    @atomic handle::Ptr{Cvoid}
end

const CORE = Library("libdlferry.so.0", C_NULL)
const UCX = Library("libdlferry-ucx.so.0", C_NULL)

# A released package carries the libraries, and one from a git URL does not. A copy that the process already has, such as
# Python's, is shared, so that both sides know each other's handles.
function default_location(soname::String)
    carried = joinpath(something(pkgdir(@__MODULE__), dirname(@__DIR__)), "lib", String(Sys.ARCH), soname)
    isfile(carried) || return soname
    return Libdl.dlopen(soname, Libdl.RTLD_NOLOAD; throw_error=false) === nothing ? carried : soname
end

function location(library::Library)
    chosen = get(ENV, "DLFERRY_LIBRARY", "")
    isempty(chosen) && return default_location(library.soname)
    return library === CORE ? chosen : joinpath(dirname(chosen), library.soname)
end

function unusable(library::Library, reason::String)
    path = location(library)
    origin = isempty(get(ENV, "DLFERRY_LIBRARY", "")) ? "which the package carries" : "from DLFERRY_LIBRARY"
    place = path == library.soname ? "$path on the loader's search path" : "$(repr(path)), $origin,"
    advice = "Install dlferry $OLDEST_VERSION or later, then put the folder of $(library.soname) on LD_LIBRARY_PATH " *
             "or set DLFERRY_LIBRARY to the path of the $(CORE.soname) there"
    if library === UCX
        advice = "It needs UCX 1.16 or later on the loader's path, and a dlferry from source must be built with UCX"
    end
    throw(Error(:unavailable, "$place $reason. $advice", 0))
end

function symbol(library::Library, handle::Ptr{Cvoid}, name::Symbol)
    address = Libdl.dlsym(handle, name; throw_error=false)
    return address === nothing ? unusable(library, "is too old or is another library: it lacks $name") : address
end

decode_version(number::UInt32) = VersionNumber(number >> 16, number >> 8 & 0xff, number & 0xff)

# Threads that race here get the same handle from the loader. A failure is not kept, so that it can be put right.
function opened(library::Library)
    handle = @atomic library.handle
    handle == C_NULL || return handle
    library === CORE || opened(CORE)
    handle = try
        Libdl.dlopen(location(library), Libdl.RTLD_NOW)::Ptr{Cvoid}
    catch failure
        failure isa ErrorException || rethrow()
        unusable(library, "cannot be opened ($(last(split(failure.msg, '\n'))))")
    end
    if library === CORE
        found = decode_version(ccall(symbol(library, handle, :dlf_version), UInt32, ()))
        found >= OLDEST_VERSION || unusable(library, "is too old: its version is $found")
    end
    return @atomic library.handle = handle
end

"A function of a library, which is looked up once."
mutable struct Entry
    const library::Library
    const name::Symbol
    @atomic address::Ptr{Cvoid}
end

Entry(name::Symbol) = Entry(startswith(String(name), "dlf_ucx_") ? UCX : CORE, name, C_NULL)

@noinline resolve(entry::Entry) = @atomic entry.address = symbol(entry.library, opened(entry.library), entry.name)

function address(entry::Entry)
    known = @atomic :monotonic entry.address
    return known == C_NULL ? resolve(entry) : known
end

function lower_call(call::Expr, result)
    signature = Expr(:(::), Expr(:call, Expr(:$, :target), call.args[2:end]...), result)
    return :(let target = address($(Entry(call.args[1])))
        @ccall gc_safe = true $signature
    end)
end

"`@ccall` into the library. The collector may run meanwhile, since nearly any call can wait for a device."
macro dlf(call)
    return esc(lower_call(call.args...))
end

"`@dlf` for a function that returns a `dlf_error`, which is thrown."
macro checked(call)
    return esc(:(check($(lower_call(call, :(Ptr{Cvoid}))))))
end

check(error::Ptr{Cvoid}) = error == C_NULL ? nothing : throw(take_error(error))

code_of(error::Ptr{Cvoid}) =
    error == C_NULL ? nothing : get(ERROR_CODES, @dlf(dlf_error_code(error::Ptr{Cvoid})::Int32), :internal)

@noinline function take_error(error::Ptr{Cvoid})
    code = code_of(error)::Symbol
    message = unsafe_string(@dlf dlf_error_message(error::Ptr{Cvoid})::Cstring)
    native_code = @dlf dlf_error_native_code(error::Ptr{Cvoid})::Int32
    @dlf dlf_error_release(error::Ptr{Cvoid})::Cvoid
    # The library names the fields of dlf_options, which are keywords here.
    keyword = r"options\.(?=dtype|(tensor_)?scale|bias|run_on|(source_)?stream|(dst|src)_index|axis|block|pairs|color)"
    return Error(code, replace(message, "options.axes" => "perm", keyword => ""), native_code)
end

"The version of the library that is loaded."
version() = decode_version(@dlf dlf_version()::UInt32)
