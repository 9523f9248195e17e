using DLFerry: accept, connect, listen, receive, receive!, receive_batch, receive_batch!, send, send_batch

"Both ends of a connection within this process."
function connected(listener)
    client = Threads.@spawn connect("secret"; listener.port, timeout=60)
    return accept(listener; timeout=60), fetch(client)
end

HAS_UCX && @testset "between threads" begin
    listener = listen("secret"; max_bytes=1000)
    server, client = connected(listener)
    x = iota(Float32, 2, 3, 4)

    @testset "tensors arrive in order, with Julia's axes, while collections are forced" begin
        sender = Threads.@spawn begin
            send(client, x)
            GC.gc()
            send(client, Tensor(x, "cuda"); perm=(2, 3, 1), dtype=Float16)
            send(client, view(x, 2:-1:1, :, 1))
        end
        @test Array(receive(server)) == x
        second = receive(server, "cuda")
        @test (second.device, eltype(second)) == ("cuda:0", Float16)
        @test Array{Float32}(second) == permutedims(x, (2, 3, 1))
        @test receive!(server, zeros(Float32, 3, 2); perm=(2, 1)) == [2 1; 4 3; 6 5]
        wait(sender)
    end

    @testset "batches cross both ways at once, with indexes and factors" begin
        sent = send_batch(client, [x, 2x]; src_index=[4, 1], async=true)
        arriving, one = receive_batch(client; async=true), receive(client; async=true)
        pools = [zeros(Float32, 2, 3, 3) for _ in 1:2]
        @test receive_batch!(server, pools; dst_index=[1, 3], pairs=[nothing, (scale=0.5,)]) === pools
        wait(sent)
        @test all(pool -> pool[:, :, [1, 3]] == x[:, :, [4, 1]] && iszero(pool[:, :, 2]), pools)
        @test !isready(arriving)
        send_batch(server, (Float32[1, 2], x))
        send(server, x)
        @test Array.(fetch(arriving)) == [Float32[1, 2], x]
        @test Array(fetch(one)) == x
        late = receive!(client, pools[1]; async=true, timeout=0.01)
        @test failure_of(() -> wait(late)).code === :timeout
    end

    @testset "UCX leaves SIGSEGV to Julia, whose collector stops a running thread with it" begin
        running, collected = Threads.Atomic{Bool}(false), Threads.Atomic{Bool}(false)
        spinner = Threads.@spawn while !collected[]
            running[] = true
            GC.safepoint()
        end
        while !running[]
            sleep(0.001)
        end
        GC.gc(false)
        collected[] = true
        @test fetch(spinner) === nothing
    end

    @testset "a refused tensor fails on both sides, and the next can follow" begin
        wrong_size, too_large = () -> receive!(server, zeros(Float32, 4, 5)), () -> receive(server)
        for (take, reason) in Any[wrong_size => "[2, 300]", too_large => "max_bytes"]
            sender = Threads.@spawn failure_of(() -> send(client, zeros(Float32, 300, 2)))
            @test occursin(reason, failure_of(take).msg)
            @test occursin(reason, fetch(sender).msg)
        end
    end

    @testset "a wait for the peer times out, and lets other tasks run" begin
        other = @async nothing
        failure = failure_of(() -> receive(server; timeout=0.12))
        @test (failure.code, istaskdone(other)) == (:timeout, true)
        @test occursin("did not send within the timeout", failure.msg)
        @test failure_of(() -> send(client, x; timeout=0)).code === :timeout
        @test failure_of(() -> accept(listener; timeout=0)).code === :timeout
        @test_throws "timeout is -1" accept(listener; timeout=-1)
    end

    @testset "a wrong token is turned away, and the listener goes on" begin
        accepting = Threads.@spawn accept(listener; timeout=60)
        @test failure_of(() -> connect("guess"; listener.port, timeout=60)).code === :invalid_argument
        @test_throws ArgumentError("the token holds a NUL byte") connect("se\0cret"; listener.port)
        close(connect("secret"; listener.port, timeout=60, silence=Inf))
        @test failure_of(() -> receive(fetch(accepting))).code === :disconnected
    end

    @testset "close ends a waiting call, and later use is an error" begin
        for (resource, use) in Any[server => receive, listener => accept]
            waiting = @async failure_of(() -> use(resource))
            yield()
            close(resource)
            close(resource)
            @test fetch(waiting).code === :disconnected
            @test_throws InvalidStateException use(resource)
        end
        @test failure_of(() -> send(client, x)).code === :disconnected
    end
end
