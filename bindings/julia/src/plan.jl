"""
A transfer that [`prepare`](@ref) has checked and planned. `run(plan; stream, source_stream, async, background)` does
it, any number of times and from any thread, and returns what the unprepared call would. It has `explain` and `close`.

It keeps its tensors and arrays until it is closed or collected, and its runs have ended.
"""
struct Plan <: Resource
    handle::Handle
    result::Any
    tensors::Vector{Tensor}
    used::Vector{Region}
    written::Vector{Region}
end

const PLAN_RELEASE = Entry(:dlf_plan_release)

"""
    prepare(dst, src; options...) -> Plan

Checks and plans a [`ferry!`](@ref), with its options but for streams, which belong to a run. Each run reads the source,
the indexes and the factors afresh, so none may be an array that would have to be copied: an index is a range or
`ZeroBased`, and a factor a number or strided. The plan does not follow a `Vector` that is resized.
"""
prepare(dst::Operand, src::Operand; options...) =
    plan_pair(dst, as_tensor(dst), as_tensor(src), Options(dst, src; shared_options(; options...)...))

"""
    prepare_batch(dsts, srcs; options...) -> Plan

[`prepare`](@ref) for a [`ferry_batch!`](@ref).
"""
function prepare_batch(dsts, srcs; options...)
    to, from = Tensor[as_tensor(dst) for dst in dsts], Tensor[as_tensor(src) for src in srcs]
    return plan_batch(dsts, vec(to), vec(from), batch_options(dsts, srcs; shared_options(; options...)...))
end

"The same keywords, with each array as a tensor of its own memory, since a plan would not see a copy change."
function shared_options(; scale=nothing, bias=nothing, tensor_scale=nothing, pairs=nothing, options...)
    for name in (:dst_index, :src_index)
        index = get(options, name, nothing)
        if index isa AbstractVector && !(index isa AbstractRange)
            throw(ArgumentError("a plan would not see this index change; give a range, or a ZeroBased tensor"))
        end
    end
    return (;
        scale=shared_factor(scale), bias=shared_factor(bias), tensor_scale=shared_factor(tensor_scale),
        pairs=pairs === nothing ? nothing : [own === nothing ? nothing : shared_options(; own...) for own in pairs],
        options...,
    )
end

shared_factor(factor) = factor isa AbstractArray ? as_tensor(factor) : factor

"Makes the plan with `f(settings, out)`, and hands it the tensors in `loan`."
function own_plan(f::F, loan::Loan, options::Options, @nospecialize(result), written, count=nothing) where {F}
    settings = borrow(loan, options; blocks=false, count)
    plan = Handle(made_by(out -> f(settings, out)), PLAN_RELEASE, :plan)
    is_memory(@nospecialize(object)) = object isa Handle && object.noun === :tensor
    @atomic plan.needs = Handle[object for object in loan.objects if is_memory(object)]
    filter!(!is_memory, loan.objects)
    tensors = Tensor[object for object in loan.objects if object isa Tensor]
    return Plan(plan, result, tensors, merged_regions(tensors), merged_regions([written; outputs(options)]))
end

plan_pair(@nospecialize(result), dst::Tensor, src::Tensor, options::Options) = with_loan() do loan
    check_perm(options, src)
    to, from = borrow(loan, dst), borrow(loan, src)
    own_plan(loan, options, result, [dst]) do settings, out
        @checked dlf_plan_copy(to::Ptr{Cvoid}, from::Ptr{Cvoid}, settings::Ref{dlf_options}, out::Ptr{Ptr{Cvoid}})
    end
end

plan_batch(@nospecialize(result), dsts::Vector{Tensor}, srcs::Vector{Tensor}, options::Options) = with_loan() do loan
    count, to, from = borrow_pairs(loan, dsts, srcs, options)
    own_plan(loan, options, result, dsts, count) do settings, out
        @checked dlf_plan_copy_batch(
            count::Csize_t, to::Ptr{Ptr{Cvoid}}, from::Ptr{Ptr{Cvoid}}, settings::Ref{dlf_options},
            out::Ptr{Ptr{Cvoid}},
        )
    end
end

function Base.run(plan::Plan; stream=nothing, source_stream=nothing, background::Bool=false, async::Bool=background)
    flight = run_plan(plan, Options(; stream, source_stream, background), async)
    return async ? Event(plan.result, flight::Flight) : plan.result
end

run_plan(plan::Plan, options::Options, async::Bool) = with_loan() do loan
    pointer, settings = borrow(loan, plan), borrow(loan, options; blocks=false)
    push!(loan.objects, plan.tensors)
    !async && names_no_stream(options) && foreach(wait_for_writes, plan.used)
    start(loan, options, async, plan.written) do done
        @checked dlf_plan_run(pointer::Ptr{Cvoid}, settings::Ref{dlf_options}, done::Ptr{Ptr{Cvoid}})
    end
end

explain(plan::Plan) = with_pointer(plan) do pointer
    written_by(4096) do text, capacity
        @checked dlf_plan_explain(pointer::Ptr{Cvoid}, text::Ptr{UInt8}, capacity::Csize_t)
    end
end

Base.show(io::IO, plan::Plan) = print(io, Plan, isopen(plan) ? "(open)" : "(closed)")
