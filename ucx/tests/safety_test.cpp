// What default settings promise against impostors, stopped peers and a lack of resources. These use only the C API.
#include "rig.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <fcntl.h>
#include <fstream>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace suite;

namespace {

using Addresses = std::vector<std::string>;

// The address of each IP socket on which this process listens.
Addresses listening_addresses() {
  Addresses addresses;
  for (int descriptor = 0; descriptor < 1024; descriptor++) {
    int listens = 0;
    sockaddr_storage address{};
    socklen_t size = sizeof listens, address_size = sizeof address;
    std::array<char, NI_MAXHOST> name{};
    auto *any = reinterpret_cast<sockaddr *>(&address);
    if (getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) == 0 && listens &&
        getsockname(descriptor, any, &address_size) == 0 && address.ss_family != AF_UNIX &&
        getnameinfo(any, address_size, name.data(), name.size(), nullptr, 0, NI_NUMERICHOST) == 0)
      addresses.emplace_back(name.data());
  }
  return addresses;
}

bool has_system_v_memory() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);)
    if (line.find("/SYSV") != std::string::npos && line.find(" rw-s ") != std::string::npos)
      return true;
  return false;
}

// Connects to a plain socket, which reads what comes first and closes. Returns those bytes.
std::string what_a_plain_socket_hears() {
  const int listening = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto *any = reinterpret_cast<sockaddr *>(&address);
  REQUIRE((bind(listening, any, size) == 0 && ::listen(listening, 1) == 0 && getsockname(listening, any, &size) == 0));
  Meanwhile connecting([&] { return try_connect(ntohs(address.sin_port), token); });
  const int accepted = ::accept(listening, nullptr, nullptr);
  std::string heard(4096, 0);
  heard.resize(std::max<ssize_t>(read(accepted, heard.data(), heard.size()), 0));
  close(accepted);
  close(listening);
  CHECK(connecting.result() == disconnected());
  return heard;
}

// Lowers one of this process's soft limits while it lives.
class Limit {
public:
  Limit(int resource, rlim_t value) : resource_(resource) {
    getrlimit(resource, &before_);
    const rlimit lowered{value, before_.rlim_max};
    setrlimit(resource, &lowered);
  }
  Limit(const Limit &) = delete;
  ~Limit() { setrlimit(resource_, &before_); }

private:
  int resource_;
  rlimit before_{};
};

// The limit under which exactly `spare` more descriptors can be opened.
rlim_t descriptor_limit(int spare) {
  int limit = 0;
  for (; spare > 0 || fcntl(limit, F_GETFD) >= 0; limit++)
    spare -= fcntl(limit, F_GETFD) < 0;
  return limit;
}

void check_echo(const Connection &peer) {
  const Operand tensor(Memory::pageable, dense(dtype("int8"), {1 << 20}));
  CHECK(send(peer, tensor) == success);
  CHECK(receive(peer, tensor) == success);
}

// Accepts with more and more of a resource to spare, until that works.
void check_each_margin(int resource, const std::function<rlim_t(int)> &limit_for, const Outcome &expected) {
  const Listener listener = listen();
  const Peer process(listener, "echo-after-refusals");
  dlf_ucx_connection *made = nullptr;
  for (int spare = 0; !made; spare++) {
    INFO(spare << " to spare");
    REQUIRE(spare < 1000);
    dlf_error *error = nullptr;
    {
      const Limit limit(resource, limit_for(spare));
      error = dlf_ucx_accept(listener.get(), patiently, &made);
    }
    CHECK(outcome(error) == (made ? success : expected));
    CHECK((spare > 0 || !made));
  }
  check_echo(Connection(made));
}

} // namespace

TEST_CASE("Whoever listens on the port learns nothing of the token") {
  const std::string first = what_a_plain_socket_hears(), second = what_a_plain_socket_hears();
  CHECK(first.find(token) == std::string::npos);
  CHECK(first != second);
}

TEST_CASE("A connection opens no port and no memory that the token does not guard", "[network]") {
  const Setting without_naming_tcp("UCX_TLS", GENERATE("all", "^cma", "^sm"));
  Listener listener = listen();
  const Pair pair(listener);
  CHECK(try_out(pair.connected, pair.accepted) == "");
  CHECK(listening_addresses().size() == 1);
  listener.reset();
  CHECK(listening_addresses() == Addresses{});
  CHECK(!has_system_v_memory());
}

TEST_CASE("A connection on the loopback address listens on no other, whatever UCX is told", "[network]") {
  const std::string transports = GENERATE("all", "tcp", "sm,tcp");
  // namespaces.sh makes this device.
  const Setting device("UCX_NET_DEVICES", "cable"), only("UCX_TLS", transports.c_str());
  const Setting loopback("DLFERRY_TEST_HOST", "127.0.0.1");
  const Listener listener = listen();
  const Pair pair(listener);
  const Addresses addresses = listening_addresses();
  CHECK(addresses == Addresses(transports == "all" ? 1 : 3, "127.0.0.1"));
  CHECK(try_out(pair.connected, pair.accepted) == "");
}

TEST_CASE("A client that is stopped while it connects holds up neither an accept nor another client") {
  const Listener listener = listen({.struct_size = sizeof patient});
  const Peer stopped(listener, "pause-connecting");
  stopped.wait_until_stopped();
  // An accept that had waited for it would report that it was silent.
  REQUIRE(try_accept(listener, 200 * millisecond).message == "no peer connected within the timeout");
  const Pair healthy(listener);
  CHECK(try_out(healthy.connected, healthy.accepted) == "");
  stopped.resume();
  check_echo(accept(listener));
}

TEST_CASE("A sender that is stopped while it waits does not hold a receive past its timeout") {
  const Listener listener = listen({.struct_size = sizeof patient});
  Peer stopped(listener, "pause-offering");
  const Connection connection = accept(listener);
  stopped.wait_until_stopped();
  const Operand dst(Memory::pageable, dense(dtype("int8"), {}));
  for (const int64_t timeout : {200 * millisecond, int64_t{0}})
    REQUIRE(receive(connection, dst, timeout) == timed_out());
  stopped.resume();
  CHECK(receive(connection, dst) == success);
  CHECK(dst.values()[0] == 42);
  CHECK(stopped.wait() == 0);
}

TEST_CASE("A forked child keeps none of its parent's sockets open") {
  const Listener listener = listen();
  const pid_t child = fork();
  if (child == 0)
    _exit(listening_addresses().empty() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("An accept with few descriptors to spare fails, and the listener goes on", "[limits][descriptors]") {
  const Setting only("UCX_TLS", GENERATE("all", over_ucx_tcp));
  check_each_margin(RLIMIT_NOFILE, descriptor_limit, unavailable("Too many open files"));
}

TEST_CASE("An accept with little memory to spare fails, and the listener goes on", "[limits][memory]") {
  const Setting only("UCX_TLS", GENERATE("all", over_ucx_tcp));
  const auto limit_for = [](int spare) { return (status_kib("VmSize:") << 10) + (int64_t{spare} << 21); };
  check_each_margin(RLIMIT_AS, limit_for, {DLF_ERROR_OUT_OF_MEMORY, "memory"});
}

TEST_CASE("A listener that has as many clients as it has descriptors for goes on when some leave",
          "[limits][clients]") {
  const Listener listener = listen();
  const Peer process(listener, "many");
  const Limit limit(RLIMIT_NOFILE, 1028);
  std::vector<Connection> connections;
  Outcome result = success;
  for (dlf_ucx_connection *made = nullptr; !(result = outcome(dlf_ucx_accept(listener.get(), patiently, &made))).code;)
    connections.emplace_back(made);
  CHECK(result == unavailable("ulimit -n"));
  connections.resize(connections.size() / 2);
  CHECK(try_accept(listener, patiently) == success);
}
