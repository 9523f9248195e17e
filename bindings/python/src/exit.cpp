// Lets the interpreter exit while a daemon thread is inside this module.
//
// Before 3.14, Python ends such a thread when it next asks for the GIL, with pthread_exit, which unwinds its stack.
// That can happen in any call into Python: a producer's __dlpack__, a deleter, a finaliser. Our destructors would then
// touch Python objects without the GIL, or abort as noexcept functions. Later versions park the thread instead, and so
// do we: the linker's --wrap puts this function in place of the one that the unwinder asks before it enters any frame
// of ours.
#include <unistd.h>
#include <unwind.h>

extern "C" {
_Unwind_Reason_Code __real___gxx_personality_v0(int, _Unwind_Action, _Unwind_Exception_Class, _Unwind_Exception *,
                                                _Unwind_Context *);

_Unwind_Reason_Code __wrap___gxx_personality_v0(int version, _Unwind_Action actions, _Unwind_Exception_Class kind,
                                                _Unwind_Exception *exception, _Unwind_Context *context) {
  if ((actions & _UA_FORCE_UNWIND) != 0)
    for (;;)
      pause();
  return __real___gxx_personality_v0(version, actions, kind, exception, context);
}
}
