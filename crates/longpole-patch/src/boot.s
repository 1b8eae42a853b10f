# What an instrumented copy runs first, with a constructor's arguments. It needs no library, so the
# program runs even where longpole is missing.
#
# As a process begins, it becomes `longpole instrumented LAUNCH PROGRAM ARGUMENTS...`, which starts
# the program anew. In dlopen, it runs `longpole instrumented LAUNCH`, which answers how to join:
#   0 dlopen's address   8 its flags   16 the join function in the runtime   24 where the
#   spool's folder is in the answer   32 the runtime's path

.macro longpole_starts_with text, end
    mov rsi, rdx
    lea rdi, [rip + \text]
    lea rcx, [rip + \end]
    sub rcx, rdi
    repe cmpsb
.endm

.macro longpole_syscall number
    mov eax, \number
    syscall
.endm

.macro longpole_finish_unless_same first, second
    longpole_syscall \first
    mov r8, rax
    longpole_syscall \second
    cmp rax, r8
    jne .Lfinish
.endm

# Ends an array of arguments, which is pushed from its back.
.macro longpole_push_command
    mov rax, [rbx + {launch}]
    add rax, rbx
    push rax
    lea rax, [rip + .Lcommand]
    push rax
    lea rax, [rip + .Lname]
    push rax
.endm

.macro longpole_execute
    mov rdi, r15
    mov rsi, rsp
    mov rdx, r14
    longpole_syscall 59
.endm

.pushsection .rodata.longpole_boot, "a"
.p2align 4
.globl longpole_boot, longpole_boot_end
.hidden longpole_boot, longpole_boot_end
longpole_boot:
    endbr64
    .irp register, rbx, rbp, r12, r13, r14, r15, rax
        push \register
    .endr
    mov rbp, rsp
    # A page for a path or for the answer, and above it a pipe. The guard page is not skipped.
    sub rsp, 2048
    or qword ptr [rsp], 0
    sub rsp, 2064
    movsxd r12, edi
    mov r13, rsi
    mov r14, rdx
    lea rbx, [rip + longpole_boot_end]
    lea r15, [rbx + {recorder}]

    # A setuid program must not run what a variable names.
    longpole_finish_unless_same 102, 107 # getuid, geteuid
    longpole_finish_unless_same 104, 108 # getgid, getegid
    # longpole itself may have loaded an instrumented library.
    mov rdx, [r13]
    test rdx, rdx
    jz .Lfinish
    longpole_starts_with .Lname, .Lcommand
    je .Lfinish

    mov r8, r14
    test r8, r8
    jz .Ljoin
.Lnext_variable:
    mov rdx, [r8]
    add r8, 8
    test rdx, rdx
    jz .Lchoose
    longpole_starts_with .Lspool, .Luntraced
    je .Lfinish
    longpole_starts_with .Luntraced, .Lrecorder
    je .Lfinish
    longpole_starts_with .Lrecorder, .Lself
    cmove r15, rsi
    jmp .Lnext_variable

.Lchoose:
    # At the start only the loader's few frames lie between us and the arguments.
    mov rax, r13
    sub rax, rbp
    cmp rax, 512
    jae .Ljoin
    # Without AT_BASE the loader was run by name, and has taken arguments for itself.
.Lnext_auxiliary:
    mov rax, [r8]
    add r8, 16
    test rax, rax
    jz .Lrestart
    cmp rax, 7
    jne .Lnext_auxiliary
    cmp qword ptr [r8 - 8], 0
    jne .Lrestart
    lea rsi, [rip + .Lby_loader]
    lea rdx, [rip + .Lno_recorder]
    jmp .Lsay

.Lrestart:
    lea rdi, [rip + .Lself]
    mov rsi, rsp
    mov edx, 4095
    longpole_syscall 89 # readlink
    test rax, rax
    js .Lfail
    mov byte ptr [rsp + rax], 0
    mov rcx, r12
2:  push qword ptr [r13 + rcx * 8]
    dec rcx
    jns 2b
    push rsi
    longpole_push_command
    longpole_execute
    jmp .Lfail

.Ljoin:
    lea rdi, [rbp - 16]
    mov esi, 0x80000
    longpole_syscall 293 # pipe2, closed on exec
    test rax, rax
    js .Lfail
    push 0
    longpole_push_command
    longpole_syscall 58 # vfork
    test rax, rax
    jnz 3f
    mov edi, [rbp - 12]
    mov esi, 1
    longpole_syscall 33 # dup2
    longpole_execute
    mov edi, 127
    longpole_syscall 60 # exit
3:  add rsp, 32
    mov r8, rax
    mov edi, [rbp - 12]
    longpole_syscall 3 # close
    mov dword ptr [rbp - 12], 0x7f00
    test r8, r8
    js 5f
4:  mov rdi, r8
    lea rsi, [rbp - 12]
    xor edx, edx
    xor r10d, r10d
    longpole_syscall 61 # wait4
    cmp rax, -4
    je 4b
5:  mov edi, [rbp - 16]
    mov rsi, rsp
    mov edx, 4096
    longpole_syscall 0 # read
    cmp rax, -4
    je 5b
    mov r8, rax
    longpole_syscall 3 # close
    cmp r8, 32
    jg 6f
    # If longpole ran, it has said why there is no answer.
    cmp dword ptr [rbp - 12], 0x7f00
    je .Lfail
    jmp .Lfinish
6:  lea rdi, [rsp + 32]
    mov rsi, [rsp + 8]
    call [rsp]
    test rax, rax
    jz .Lfail
    # A handle begins with its library's base.
    mov rax, [rax]
    add rax, [rsp + 16]
    mov rdi, [rsp + 24]
    add rdi, rsp
    xor esi, esi
    call rax
    jmp .Lfinish

.Lfail:
    lea rsi, [rip + .Lno_recorder]
    lea rdx, [rip + .Ltexts_end]
.Lsay:
    sub rdx, rsi
    mov edi, 2
    longpole_syscall 1 # write

# Runs what we have taken the place of: an array of functions, or with a count of -1 one function.
.Lfinish:
    mov rsp, rbp
    mov r15, [rbx + {count}]
    add rbx, [rbx + {original}]
7:  test r15, r15
    jz 9f
    mov rax, rbx
    js 8f
    mov rax, [rbx]
8:  mov edi, r12d
    mov rsi, r13
    mov rdx, r14
    call rax
    add rbx, 8
    dec r15
    jg 7b
9:  .irp register, rax, r15, r14, r13, r12, rbp, rbx
        pop \register
    .endr
    ret

.Lname: .asciz "longpole"
.Lcommand: .asciz "instrumented"
.Lspool: .ascii "LONGPOLE_SPOOL="
.Luntraced: .ascii "LONGPOLE_UNTRACED=1"
.Lrecorder: .ascii "LONGPOLE_RECORDER="
.Lself: .asciz "/proc/self/exe"
.Lby_loader: .ascii "longpole: an instrumented program runs untraced, since its loader was run by name. Run the program itself\n"
.Lno_recorder: .ascii "longpole: an instrumented program runs untraced, since longpole cannot be started. Set LONGPOLE_RECORDER to its path\n"
.Ltexts_end:
.p2align 3
longpole_boot_end:
.popsection
