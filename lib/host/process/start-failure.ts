import { messageOf, SettingError } from '../../core/errors.ts';

const SHORTAGES: Readonly<Record<string, string>> = {
  EMFILE: 'This process has too many open files. Raise its limit (ulimit -n, LimitNOFILE), or run fewer jobs at once.',
  ENFILE: 'The machine has too many open files. Raise fs.file-max, or run fewer jobs at once.',
  EAGAIN: 'No more processes can be started. Raise the limit (ulimit -u, TasksMax), or run fewer jobs at once.',
  ENOMEM: 'The machine is out of memory.',
  ENOSPC: 'The temporary folder and /dev/shm are full. Make room, or set TMPDIR.',
  E2BIG: 'Its arguments and environment are too large.',
};

function adviceFor({ code = '', syscall = '' }: NodeJS.ErrnoException): string {
  if (SHORTAGES[code]) return SHORTAGES[code];
  if (!syscall.startsWith('spawn')) return 'It needs /bin/sh, mkfifo, and a temporary folder (TMPDIR) to write to.';
  return 'If it is a script, check the interpreter on its first line, and that its lines do not end in CRLF.';
}

/** Says why a command could not be started, and what to do about it. */
export function startFailure(cause: unknown): SettingError {
  const advice = adviceFor(cause as NodeJS.ErrnoException);
  return new SettingError(`The command cannot be started: ${messageOf(cause)}. ${advice}`, { cause });
}
