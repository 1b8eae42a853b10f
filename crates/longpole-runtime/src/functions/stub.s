# The code that runs around every traced call.
#
# It keeps every register, since GCC's -fipa-ra lets callers rely on ones that the ABI gives up.
# The unwind rules are exact at each instruction, since a signal can arrive at any of them.

.macro longpole_push register
    push \register
    .cfi_adjust_cfa_offset 8
.endm

.macro longpole_pop register
    pop \register
    .cfi_adjust_cfa_offset -8
.endm

.macro longpole_save
    .irp register, rax, rdx, rcx, rsi, rdi
        longpole_push \register
    .endr
.endm

.macro longpole_restore
    .irp register, rdi, rsi, rcx, rdx, rax
        longpole_pop \register
    .endr
.endm

# Puts the time in rdx, or goes to `fallback`. Uses rax.
.macro longpole_read_tsc fallback
    cmp byte ptr [rip + {use_tsc}], 0
    je \fallback
    rdtsc
    shl rdx, 32
    or rdx, rax
.endm

# Appends the event (rdx, rsi), or goes to `full`. Uses rax and rcx; leaves rdi at the thread.
.macro longpole_append full
    mov rdi, [rip + longpole_thread@gottpoff]
2:  mov rax, fs:[rdi + {cursor}]
    mov rcx, fs:[rdi + {end}]
    and rcx, [rip + {fork_local} + {end_mask}]
    cmp rax, rcx
    jae \full
    lea rcx, [rax + 16]
    cmpxchg fs:[rdi + {cursor}], rcx
    jne 2b
    mov [rax], rdx
    mov [rax + 8], rsi
    prefetchw [rax + 512]
.endm

.macro longpole_function name
    .p2align 6
    .globl \name
    .hidden \name
    .type \name, @function
\name:
.endm

.text

# Called by a thunk (see longpole_spool::plan). With E as the stack pointer at the traced
# function's entry:
#   [E]       the caller's return address
#   [E - 8]   the function's tag; we leave the body's address here, for the slot to call
#   [E - 16]  the address in the thunk to which we return
#   [E - 24]  where the thunk jumps if we leave the stack at E + 8: the slot
#   [E - 32]  where the thunk jumps if we leave the stack at E: the body
# All of this is in the red zone, which signal handlers spare.
longpole_function longpole_enter
    .cfi_startproc
    .cfi_def_cfa_offset 24
    sub rsp, 16
    .cfi_adjust_cfa_offset 16
    longpole_save
.Lfind_slot:
    mov rsi, [rsp + 72]
    lea rdi, [rip + longpole_slots]
    mov rax, rsi
    sub rax, rdi
    cmp rax, {slot_code_bytes}
    jb .Ltail_call
    mov eax, esi
    shr eax, 2
.Lprobe:
    and eax, {index_mask}
    mov ecx, [rdi + rax * 4 + {index_offset}]
    cmp rsi, [rdi + rcx + {slot_code_bytes}]
    jne .Lother_site
    add rcx, rdi
    mov [rsp + 48], rcx
    mov ecx, {enter}
.Lmake_tag:
    lea rsi, [rsp + 72]
    shr rsi, 3
    shl rsi, {stack_shift}
    or rsi, [rsp + 64]
    or rsi, rcx
.Lenter_time:
    longpole_read_tsc .Lenter_fallback_clock
.Lenter_append:
    longpole_append .Lenter_full
    test sil, {tail_enter}
    jnz .Lto_body
    mov rax, [rsp + 56]
    add rax, {thunk_jump_bytes}
    mov [rsp + 64], rax
    longpole_restore
    add rsp, 16
    .cfi_adjust_cfa_offset -16
    ret 16
    .cfi_def_cfa_offset 80

# The return address is a slot already, so the exit is taken care of. A cycle of tail calls
# therefore uses no memory.
.Ltail_call:
    mov ecx, {tail_enter}
    jmp .Lmake_tag

.Lother_site:
    inc eax
    test ecx, ecx
    jnz .Lprobe
    lea rax, [rip + {add_slot}]
    call longpole_call_rust
    test al, al
    jz .Lfind_slot
    jmp .Lno_room

.Lenter_fallback_clock:
    call longpole_system_time
    jmp .Lenter_append

.Lenter_full:
    cmp qword ptr fs:[rdi + {skip}], 0
    js .Lto_body
    jz 3f
    dec qword ptr fs:[rdi + {skip}]
    jmp .Lcount_drop
3:  lea rax, [rip + {make_room}]
    call longpole_call_rust
    test al, al
    jz .Lenter_time
.Lno_room:
    cmp al, {room_none}
    jne .Lto_body
.Lcount_drop:
    mov rax, [rip + {dropped}]
    lock inc qword ptr [rax]
.Lto_body:
    mov rax, [rsp + 56]
    add rax, {thunk_jump_bytes}
    mov [rsp + 40], rax
    longpole_restore
    add rsp, 16
    .cfi_adjust_cfa_offset -16
    ret 8
    .cfi_endproc
    .size longpole_enter, . - longpole_enter

# Jumped to by a slot, with the caller's return address back in its place.
longpole_function longpole_exit
    .cfi_startproc
    longpole_save
    longpole_read_tsc .Lexit_fallback_clock
.Lexit_tag:
    lea rsi, [rsp + 40]
    shr rsi, 3
    shl rsi, {stack_shift}
    or rsi, {exit}
.Lexit_append:
    longpole_append .Lexit_full
.Lreturn:
    longpole_restore
    ret
    .cfi_def_cfa_offset 48

.Lexit_fallback_clock:
    call longpole_system_time
    jmp .Lexit_tag

.Lexit_full:
    cmp qword ptr fs:[rdi + {skip}], 0
    jne .Lreturn
    lea rax, [rip + {make_room}]
    call longpole_call_rust
    test al, al
    jz .Lexit_append
    jmp .Lreturn
    .cfi_endproc
    .size longpole_exit, . - longpole_exit

# Called by a loop's probe, anywhere in a function, so it keeps the flags too. Above the return
# address are the tag and the function's red zone.
longpole_function longpole_loop
    .cfi_startproc
    .cfi_undefined rip
    pushfq
    cld
    longpole_save
    longpole_read_tsc .Lloop_fallback_clock
.Lloop_tag:
    lea rsi, [rsp + 192]
    shr rsi, 3
    shl rsi, {stack_shift}
    or rsi, [rsp + 56]
    or rsi, {jump}
.Lloop_append:
    longpole_append .Lloop_full
.Lloop_return:
    longpole_restore
    popfq
    ret

.Lloop_fallback_clock:
    call longpole_system_time
    jmp .Lloop_tag

.Lloop_full:
    cmp qword ptr fs:[rdi + {skip}], 0
    jne .Lloop_return
    lea rax, [rip + {make_room}]
    call longpole_call_rust
    test al, al
    jz .Lloop_append
    jmp .Lloop_return
    .cfi_endproc
    .size longpole_loop, . - longpole_loop

# Takes the place of the loader's empty debugger hook.
longpole_function longpole_loader_hook
    .cfi_startproc
    longpole_push rax
    lea rax, [rip + {on_loader_change}]
    call longpole_call_rust
    longpole_pop rax
    ret
    .cfi_endproc
    .size longpole_loader_hook, . - longpole_loader_hook

.macro longpole_open_frame
    .cfi_startproc
    longpole_push rbp
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    .irp register, rcx, rsi, rdi, r8, r9, r10, r11
        push \register
    .endr
.endm

.macro longpole_close_frame
    lea rsp, [rbp - 56]
    .irp register, r11, r10, r9, r8, rdi, rsi, rcx
        pop \register
    .endr
    pop rbp
    .cfi_def_cfa rsp, 8
    .cfi_restore rbp
    ret
    .cfi_endproc
.endm

# Puts CLOCK_BOOTTIME in rdx. Uses rax.
longpole_function longpole_system_time
    longpole_open_frame
    sub rsp, 16
    and rsp, -16
    mov edi, {boottime}
    mov rsi, rsp
    mov rax, [rip + {vdso_clock}]
    test rax, rax
    jz 2f
    call rax
    jmp 3f
2:  mov eax, 228
    syscall
3:  imul rdx, [rsp], 1000000000
    add rdx, [rsp + 8]
    longpole_close_frame
    .size longpole_system_time, . - longpole_system_time

# Calls the function in rax with rsi as its argument, and keeps all registers but rax.
# The XSAVE mask is x87, SSE, AVX, AVX-512 and APX; the AMX tiles are large, and we never use them.
longpole_function longpole_call_rust
    longpole_open_frame
    push rdx
    sub rsp, 2816
    and rsp, -64
    mov rdi, rsi
    mov rsi, rax
    cmp byte ptr [rip + {has_xsave}], 0
    je 2f
    xor edx, edx
    .irp offset, 512, 520, 528, 536, 544, 552, 560, 568
        mov [rsp + \offset], rdx
    .endr
    mov eax, 0x800e7
    xsave64 [rsp]
    call rsi
    mov rsi, rax
    xor edx, edx
    mov eax, 0x800e7
    xrstor64 [rsp]
    mov rax, rsi
    jmp 3f
2:  fxsave64 [rsp]
    call rsi
    fxrstor64 [rsp]
3:  mov rdx, [rbp - 64]
    longpole_close_frame
    .size longpole_call_rust, . - longpole_call_rust
