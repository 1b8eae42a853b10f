# Function entries of every awkward shape. entries.cpp calls them.
.intel_syntax noprefix
.text

.macro function name, alignment=4
    .p2align \alignment
    .globl \name
    .type \name, @function
\name:
    .cfi_startproc
.endm

.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm

function just_returns
    ret
end just_returns

function after_endbr
    endbr64
    lea eax, [rdi + 1]
    ret
end after_endbr

# Like glibc's _start where it is built for CET. Nothing calls it.
function outermost_after_endbr
    endbr64
    .cfi_undefined rip
    xor ebp, ebp
    mov r9, rdx
    hlt
end outermost_after_endbr

function own_address
    lea rax, [rip + own_address]
    ret
end own_address

# The displacement is followed by an immediate.
function compares_global
    cmp dword ptr [rip + global], 0x11223344
    sete al
    movzx eax, al
    ret
end compares_global

function branches_early
    test edi, edi
    jz 1f
    mov eax, 5
    ret
1:  mov eax, 9
    ret
end branches_early

function loops_into_entry
    xor eax, eax
1:  add eax, edi
    dec edi
    jnz 1b
    ret
end loops_into_entry

function loops_to_entry
    add esi, edi
    dec edi
    jnz loops_to_entry
    mov eax, esi
    ret
end loops_to_entry

function calls_early
    push rax
    .cfi_adjust_cfa_offset 8
    call throws_if_odd
    pop rcx
    .cfi_adjust_cfa_offset -8
    ret
end calls_early

function calls_pointer_early
    push rax
    .cfi_adjust_cfa_offset 8
    call [rip + pointer]
    pop rcx
    .cfi_adjust_cfa_offset -8
    ret
end calls_pointer_early

# Only the table leads back to the second instruction.
function table_into_entry
    xor eax, eax
1:  inc eax
    dec edi
    setz cl
    movzx ecx, cl
    lea rdx, [rip + table]
    movsxd rcx, dword ptr [rdx + rcx * 4]
    add rcx, rdx
    jmp rcx
2:  ret
end table_into_entry

.section .rodata
.p2align 2
table: .long 1b - table, 2b - table
.text

# Its cold part begins like a function, and relies on the flags and the red zone.
function has_cold_part
    mov [rsp - 24], rdi
    cmp edi, 3
    jge has_cold_part.cold
    xor eax, eax
3:  add rax, [rsp - 24]
    ret
end has_cold_part

function has_cold_part.cold
    setg al
    movzx eax, al
    jmp 3b
end has_cold_part.cold

function returns_carry
    cmp edi, 2
    nop dword ptr [rax]
    ret
end returns_carry

function reads_carry
    sub rsp, 8
    .cfi_adjust_cfa_offset 8
    mov eax, 0
    call returns_carry
    adc eax, 40
    add rsp, 8
    .cfi_adjust_cfa_offset -8
    ret
end reads_carry

function reads_return_address
    mov rax, [rsp]
    ret
end reads_return_address

function jumps_to_reader
    mov eax, 0
    jmp reads_return_address
end jumps_to_reader

function jumps_to_dlsym
    mov rsi, rdi
    mov rdi, -1
    jmp dlsym@PLT
end jumps_to_dlsym

    .globl without_unwind_info
    .type without_unwind_info, @function
without_unwind_info:
    mov eax, 77
    ret
    .size without_unwind_info, . - without_unwind_info

# Two bytes and one byte, between neighbours; the first has padding within reach of a hop.
function two_bytes
    xchg eax, edi
    ret
end two_bytes

function one_byte, 0
    ret
end one_byte

function neighbour, 0
    mov eax, 1
    ret
end neighbour

.data
global: .long 0x11223344
.p2align 3
pointer: .quad throws_if_odd

.section .note.GNU-stack, "", @progbits
