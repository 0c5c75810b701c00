// What a process would do with a signal, as far as /proc shows.
import { constants } from 'node:os';
import { basename } from 'node:path';
import { type ProcessStatus, procFileSize, procLink, readProc } from './proc.ts';

const SHELL = /^-?(a|ba|da|k|mk|z)?sh$/;
/** These catch signals only to end what they run: they kill it, signal its whole group, or exit and leave it. */
const LAUNCHER = /^(timeout|su|runuser|sudo|doas|tini|dumb-init|make|xargs|(npm|npx|pnpm|yarn)(-cli)?(\.c?js| .*)?)$/;
/** Where bash, and dash and its relatives, keep the script that they are running. */
const SCRIPT_DESCRIPTORS = [255, 10];
const LARGEST_SCRIPT_BYTES = 1024 * 1024;

const readArguments = ({ pid }: ProcessStatus): string[] => readProc(`${pid}/cmdline`)?.split('\0') ?? [];

export const isShell = (status: ProcessStatus): boolean => SHELL.test(basename(readArguments(status)[0] ?? ''));

export function isLauncher(status: ProcessStatus): boolean {
  const [program = '', script = ''] = readArguments(status);
  return LAUNCHER.test(status.name) || (basename(program).startsWith('node') && LAUNCHER.test(basename(script)));
}

/** Whether the signal is in one of the process's masks, such as `SigCgt` for the signals that it catches. */
function hasInMask({ pid }: ProcessStatus, mask: string, signal: NodeJS.Signals): boolean {
  const [, bits = '0'] = new RegExp(`^${mask}:\\s*(\\w+)`, 'm').exec(readProc(`${pid}/status`) ?? '') ?? [];
  return ((BigInt(`0x${bits}`) >> BigInt(constants.signals[signal] - 1)) & 1n) === 1n;
}

export const ignores = (status: ProcessStatus, signal: NodeJS.Signals): boolean => hasInMask(status, 'SigIgn', signal);

/** The text that a shell is running, without its comment lines. Files that it has sourced are not in it. */
function readScript(shell: ProcessStatus): string {
  const files = SCRIPT_DESCRIPTORS.map((descriptor) => `${shell.pid}/fd/${descriptor}`);
  const file = files.find((path) => (procFileSize(path) ?? Number.POSITIVE_INFINITY) <= LARGEST_SCRIPT_BYTES);
  return ((file && readProc(file)) || readArguments(shell).join('\n')).replace(/^\s*#.*/gm, '');
}

/**
 * Whether a script has a trap for the signal. That the shell catches it is not enough: a shell catches SIGINT with no
 * trap, and bash catches every signal once it has an EXIT trap.
 */
function traps(shell: ProcessStatus, signal: NodeJS.Signals): boolean {
  if (!hasInMask(shell, 'SigCgt', signal)) return false;
  const catchesAll = hasInMask(shell, 'SigCgt', 'SIGVTALRM');
  if (!catchesAll && signal !== 'SIGINT') return true;
  const script = readScript(shell);
  const named = new RegExp(
    `\\b(SIG)?${signal.slice('SIG'.length)}\\b|\\btrap\\b.* ${constants.signals[signal]}\\b`,
    'i',
  );
  // With no trap in sight, the traps are in a file that the script has sourced.
  return named.test(script) || (catchesAll && !/\btrap\b/.test(script));
}

/** Whether the process means to handle the signal itself, and to decide what its children do about it. */
export function handles(status: ProcessStatus, signal: NodeJS.Signals): boolean {
  if (isShell(status)) return traps(status, signal);
  if (isLauncher(status)) return false;
  // A program may block the signal and collect it with sigwait, during which Linux shows it as not blocked.
  const waits =
    hasInMask(status, 'SigBlk', signal) || Boolean(readProc(`${status.pid}/wchan`)?.includes('sigtimedwait'));
  return waits || hasInMask(status, 'SigCgt', signal);
}

/** What the trap of a script does for the programs under it. Linux does not show that, so the script's text has to. */
export function classifyTrap(shell: ProcessStatus): 'passes-it-on' | 'waits-for-program' | 'unknown' {
  const script = readScript(shell);
  const usesBackground = /(?<![&<>|])&(?![&>])/.test(script);
  if (usesBackground && /\b(p?kill(?! +-0\b)|killall)\b/.test(script)) return 'passes-it-on';
  // A shell runs no trap until its foreground program has exited. In a loop, that is how a task gets to finish.
  return usesBackground || /\b(while|until|for)\b/.test(script) ? 'unknown' : 'waits-for-program';
}

/** Whether one process reads what the other writes. */
export function readsFrom(reader: ProcessStatus, writer: ProcessStatus): boolean {
  const input = procLink(`${reader.pid}/fd/0`);
  return reader !== writer && Boolean(input?.startsWith('pipe:')) && input === procLink(`${writer.pid}/fd/1`);
}
