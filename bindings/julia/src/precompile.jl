# The library may be absent when the package is compiled, so these are named and not run.
precompile(copy_pair, (Tensor, Tensor, Options, Bool))
precompile(copy_batch, (Vector{Tensor}, Vector{Tensor}, Options, Bool))
precompile(to_array, (Type, Tensor, Options))
precompile(run_plan, (Plan, Options, Bool))
precompile(shut, (Handle,))
precompile(sweep_all, (Base.RefValue{Int},))
precompile(ends_within, (Flight, Int))
precompile(borrow_stream, (Loan, Context))
for Place in (String, Context)
    precompile(allocate, (DType, Vector{Int64}, Place))
    precompile(clone, (Tensor, Place, DType, Options, Bool))
    precompile(move, (Tensor, Place, DType, Options))
end
