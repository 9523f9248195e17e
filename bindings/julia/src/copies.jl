# What Base and Serialization need to duplicate a tensor, in this process or in another.

Base.copy(tensor::Tensor) = Tensor(tensor, tensor.device)
Base.deepcopy_internal(tensor::Tensor, copies::IdDict) = get!(() -> copy(tensor), copies, tensor)::Tensor

function Serialization.serialize(stream::AbstractSerializer, tensor::Tensor)
    host = Tensor(undef, tensor.dtype, size(tensor))
    try
        # Packed elements may leave part of the last byte unwritten.
        isempty(host) || unsafe_store!(Ptr{UInt8}(pointer(host)), 0, sizeof(host))
        ferry!(host, tensor)
        Serialization.serialize_type(stream, Tensor)
        serialize(stream, (tensor.dtype, size(tensor), tensor.device))
        unsafe_write(stream.io, pointer(host), sizeof(host))
    finally
        close(host)
    end
    return nothing
end

function Serialization.deserialize(stream::AbstractSerializer, ::Type{Tensor})
    dtype, dims, device = deserialize(stream)
    host = Tensor(undef, dtype, dims)
    try
        unsafe_read(stream.io, pointer(host), sizeof(host))
        return device == "cpu" ? host : Tensor(host, device)
    finally
        device == "cpu" || close(host)
    end
end
