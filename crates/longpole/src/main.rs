#[global_allocator]
static ALLOCATOR: longpole::Allocator = longpole::Allocator;

fn main() -> std::process::ExitCode {
    longpole::main()
}
