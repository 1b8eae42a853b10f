fn main() -> std::process::ExitCode {
    longpole::main()
}
