/* Part of host.c. What a signal handler must know of each machine to read its registers and to run one instruction.

   x86 has a flag that traps after each instruction. Elsewhere a copy of the instruction runs, and then a breakpoint.
   LINK_REGISTER is defined for the machines on which the C library usually has no unwind tables. */
#define HOST_KNOWS_MACHINE

#if defined(__linux__) && defined(__x86_64__) && defined(__LP64__)
enum { REGISTER_COUNT = 16 };
#define REGISTERS(machine) ((uintptr_t *)(machine)->gregs)
#define PC(machine) (machine)->gregs[REG_RIP]
#define TRAP_FLAG 0x100

#elif defined(__linux__) && defined(__i386__)
enum { REGISTER_COUNT = 8 };
#define REGISTERS(machine) ((uintptr_t *)&(machine)->gregs[REG_EDI])
#define PC(machine) (machine)->gregs[REG_EIP]
#define TRAP_FLAG 0x100

#elif defined(__linux__) && defined(__AARCH64EL__)
enum { REGISTER_COUNT = 31 };
#define REGISTERS(machine) ((uintptr_t *)(machine)->regs)
#define PC(machine) (machine)->pc
#define INSTRUCTION_BYTES(machine, first_half) 4
#define BREAKPOINT(machine) 0xD4200000

#elif defined(__linux__) && defined(__ARMEL__)
enum { REGISTER_COUNT = 15 };
#define REGISTERS(machine) ((uintptr_t *)&(machine)->arm_r0)
#define PC(machine) (machine)->arm_pc
#define LINK_REGISTER(machine) ((machine)->arm_lr & ~1)
#define IS_THUMB(machine) ((machine)->arm_cpsr & 0x20)
#define INSTRUCTION_BYTES(machine, first_half) (IS_THUMB(machine) && (first_half) < 0xE800 ? 2 : 4)
#define BREAKPOINT(machine) (IS_THUMB(machine) ? 0xBE00 : 0xE1200070)

#elif defined(__linux__) && defined(__riscv)
enum { REGISTER_COUNT = 31 };
#define REGISTERS(machine) ((uintptr_t *)&(machine)->__gregs[1])
#define PC(machine) (machine)->__gregs[0]
#define LINK_REGISTER(machine) (machine)->__gregs[1]
#define INSTRUCTION_BYTES(machine, first_half) ((first_half) % 4 == 3 ? 4 : 2)
#define BREAKPOINT(machine) 0x00100073

#elif defined(__linux__) && defined(__s390x__)
enum { REGISTER_COUNT = 16 };
#define REGISTERS(machine) ((uintptr_t *)(machine)->gregs)
#define PC(machine) (machine)->psw.addr
#define INSTRUCTION_BYTES(machine, first_half) ((first_half) < 0x4000 ? 2 : (first_half) < 0xC000 ? 4 : 6)
#define BREAKPOINT(machine) 0x00010001
#define FAULTS_TELL_THE_BYTE 0 /* They tell only the page. */

#else
#undef HOST_KNOWS_MACHINE
#endif

#ifndef FAULTS_TELL_THE_BYTE
#define FAULTS_TELL_THE_BYTE 1
#endif

#ifdef TRAP_FLAG
static void begin_step(mcontext_t *machine, uintptr_t pc) { machine->gregs[REG_EFL] |= TRAP_FLAG; }

/* Gives the address of the next instruction. */
static uintptr_t end_step(mcontext_t *machine, uintptr_t pc) {
    machine->gregs[REG_EFL] &= ~TRAP_FLAG;
    return PC(machine);
}

#elif defined(HOST_KNOWS_MACHINE)
/* The copies are kept, since an emulator translates code anew whenever it changes. */
static void begin_step(mcontext_t *machine, uintptr_t pc) {
    enum { COPIES = 256, COPY_BYTES = 16 };
    static char *copies;
    if (!copies)
        copies = mmap(NULL, COPIES * COPY_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (copies == MAP_FAILED) _exit(1);
    const size_t bytes = INSTRUCTION_BYTES(machine, *(uint16_t *)pc);
    const uint32_t breakpoint = BREAKPOINT(machine);
    char code[COPY_BYTES] = {0}, *copy = copies + pc / 2 % COPIES * COPY_BYTES;
    memcpy(code, (void *)pc, bytes);
    memcpy(code + bytes, &breakpoint, sizeof breakpoint);
#ifdef __s390x__ /* EXRL runs another instruction, which it names by its distance in halfwords. That is copied too. */
    if ((*(uint16_t *)pc & 0xFF0F) == 0xC600) {
        const int32_t distance = (bytes + sizeof breakpoint) / 2;
        memcpy(code + 2 * distance, (int16_t *)pc + *(int32_t *)(pc + 2), 6);
        memcpy(code + 2, &distance, sizeof distance);
    }
#endif
    if (memcmp(copy, code, COPY_BYTES)) {
        memcpy(copy, code, COPY_BYTES);
        __builtin___clear_cache(copy, copy + COPY_BYTES);
    }
    PC(machine) = (uintptr_t)copy;
}

static uintptr_t end_step(mcontext_t *machine, uintptr_t pc) {
    return pc + INSTRUCTION_BYTES(machine, *(uint16_t *)pc);
}
#endif
