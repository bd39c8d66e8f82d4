// A compiler may keep a value in an argument register across an inline system call.
#include <assert.h>
#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/time.h>

static long checked_call(long number, const void *first, const void *second) {
    const void *rdi = first, *rsi = second, *rdx = 0;
    __asm__ volatile("syscall" : "+a"(number), "+D"(rdi), "+S"(rsi), "+d"(rdx) : : "rcx", "r11", "memory");
    assert(rdi == first && rsi == second && !rdx);
    return number;
}

// Its frame overwrites the memory below the stack pointer.
static void handle(int number) { (void)number; }

int main(void) {
    const char *argv[] = {"script", 0};
    struct sigaction action = {.sa_handler = handle, .sa_flags = SA_RESTART};
    struct itimerval often = {{0, 5000}, {0, 5000}};
    sigaction(SIGALRM, &action, 0);
    setitimer(ITIMER_REAL, &often, 0);
    for (int round = 0; round < 100; round++) {
        assert(checked_call(SYS_chdir, "/tmp/own", argv) == 0);
        assert(checked_call(SYS_execve, "/tmp/own/text", argv) == -ENOEXEC);
        assert(checked_call(SYS_execve, "/tmp/own/script", argv) == -ENOEXEC);
    }
}
