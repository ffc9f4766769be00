"""`TRITONBACKEND_Initialize`, the first function that Triton calls, as LLVM IR for any x86-64 CPU.

It finds Triton's functions, and then checks the CPU. The loader cannot find them for us: a program
that embeds Triton keeps them out of the global namespace, and the name of their library differs
between NVIDIA's container and its wheels. So they are looked up in the library that calls us.
"""

from collections.abc import Mapping

from .cpu import CHECK, check_in_ir

_RTLD_NOW, _RTLD_NOLOAD = 2, 4


def startup_in_ir(functions: Mapping[str, int], cpu: str) -> str:
    """`functions` has the number of arguments of each Triton function that the backend calls."""
    jumps = "".join(_jump(name, arguments) for name, arguments in functions.items())
    look_ups = "\n".join(
        f"call void @find(ptr %triton, ptr @{name}.name, ptr @{name}.address)" for name in functions
    )
    return f"""
        {jumps}
        {check_in_ir(cpu)}
        declare ptr @llvm.returnaddress(i32)
        declare i32 @dladdr(ptr, ptr)
        declare ptr @dlopen(ptr, i32)
        declare ptr @dlsym(ptr, ptr)

        define internal void @find(ptr %library, ptr %name, ptr %address) {{
            %own = call ptr @dlsym(ptr %library, ptr %name)
            %global = call ptr @dlsym(ptr null, ptr %name)
            %absent = icmp eq ptr %own, null
            %found = select i1 %absent, ptr %global, ptr %own
            store ptr %found, ptr %address
            ret void
        }}

        define i64 @TRITONBACKEND_Initialize(i64 %backend) {{
            %caller = call ptr @llvm.returnaddress(i32 0)
            %info = alloca [4 x ptr]  ; a Dl_info, which starts with the file's name
            store ptr null, ptr %info
            call i32 @dladdr(ptr %caller, ptr %info)
            %file = load ptr, ptr %info
            %triton = call ptr @dlopen(ptr %file, i32 {_RTLD_NOW | _RTLD_NOLOAD})
            {look_ups}
            %error = call i64 @{CHECK}()
            ret i64 %error
        }}"""


def _jump(name: str, arguments: int) -> str:
    """The function as the rest of the library sees it: one jump, as the loader would have made.

    One function takes a float as well, in a register that the others ignore.
    """
    words = ", ".join([*(f"i64 %a{number}" for number in range(arguments)), "double %real"])
    return f"""
        @{name}.name = internal constant [{len(name) + 1} x i8] c"{name}\\00"
        @{name}.address = internal global ptr null
        define hidden i64 @{name}({words}) {{
            %function = load ptr, ptr @{name}.address
            %result = tail call i64 %function({words})
            ret i64 %result
        }}"""
