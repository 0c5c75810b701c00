// What every command promises. A new command is held to it by being in the program.
import { Command } from 'commander';
import { split } from 'shlex';
import { describe, expect, test } from 'vitest';
import { refuseRepeatedFlags } from '../../lib/cli/program/flags.ts';
import { program } from '../../lib/cli/program.ts';
import { finished } from '../support/cli.ts';
import { scratchFolder } from '../support/processes.ts';

/** All that they write is JSON lines. */
const ALWAYS_JSON = ['run', 'agent'];
const NAMES = program.commands.map((command) => command.name());
const commandOf = (name) => program.commands.find((command) => command.name() === name);
const takes = (name, flag) => commandOf(name).options.some(({ long }) => long === flag);

function examplesOf(name) {
  let help = '';
  const command = commandOf(name);
  const before = command.configureOutput();
  command.configureOutput({ writeOut: (text) => (help += text) }).outputHelp();
  command.configureOutput(before);
  const lines = /\nExamples?:\n((?: {2}.*\n?)+)/.exec(help)?.[1] ?? '';
  const examples = lines.split('\n').map((line) => split(line.replace(/ #.*/, '')));
  return examples.filter(([first, second]) => first === 'idlefence' && second === name).map((words) => words.slice(1));
}

const STEERING = '\x1b]0;title\x07\x1b[2J\u202e';
const HUGE = `${STEERING}:${'x'.repeat(100_000)}`;
/** For each command, a flag whose value it checks and shows. */
const CHECKED = ['--group', '--table', '--socket', '--time-limit', '--idle', '--seeds', '--cause'];

function expectClean({ out, err }) {
  expect(out).toBe('');
  expect(err).not.toMatch(/^\s+at |node:internal|[^\P{Cc}\n]|\p{Bidi_C}/mu);
  expect(err.length).toBeLessThan(1500);
}

describe.each(NAMES)('idlefence %s', (name) => {
  test('refuses any flag that is given twice, but for the lists', () => {
    for (const option of commandOf(name).options) {
      const twin = new Command()
        .exitOverride()
        .configureOutput({ writeErr() {} })
        .addOption(option);
      refuseRepeatedFlags(twin);
      const value = option.argChoices?.[0] ?? 'a';
      const words = option.required || option.optional ? [option.long, value] : [option.long];
      twin.parse(words, { from: 'user' });
      const twice = () => twin.parse([...words, ...words], { from: 'user' }).getOptionValue(option.attributeName());
      if (['--queue-url', '--labels'].includes(option.long)) expect(twice()).toBe('a,a');
      else expect(twice).toThrow('is given more than once');
    }
  });

  test('has help with an example that it accepts, and a description of every flag', () => {
    const { options, registeredArguments } = commandOf(name);
    const examples = examplesOf(name);
    expect(examples).not.toEqual([]);
    for (const [, ...words] of examples) {
      const twin = new Command().exitOverride();
      for (const option of options) twin.addOption(option);
      for (const argument of registeredArguments) twin.addArgument(argument);
      twin.parse(words, { from: 'user' });
    }
    expect([...options, ...registeredArguments].filter(({ description }) => !description)).toEqual([]);
  });

  test('gives JSON', () => expect(takes(name, '--json')).toBe(!ALWAYS_JSON.includes(name)));

  test('refuses a value that is huge and would steer a terminal: status 2, the cause, no stack trace', async () => {
    const flag = name === 'invoke' ? '--account' : CHECKED.find((each) => takes(name, each));
    const [words] = examplesOf(name);
    const end = words.includes('--') ? words.indexOf('--') : words.length;
    const result = await finished([...words.slice(0, end), flag, HUGE, ...(end < words.length ? ['--', 'true'] : [])], {
      cwd: scratchFolder(),
    });
    expect(result).toMatchObject({ status: 2, err: expect.stringContaining(flag) });
    expectClean(result);
  });

  test.runIf(takes(name, '--dir') && name !== 'local')('says what to check when AWS does not answer', async () => {
    const env = { AWS_MAX_ATTEMPTS: '1' };
    const result = await finished([...examplesOf(name)[0], '--json'], { cwd: scratchFolder(), env });
    expect(result).toMatchObject({ status: 1, err: expect.stringMatching(/failed: .*ECONNREFUSED.*\nCheck your/) });
    expectClean(result);
  });
});

test('every command that works on a group or a table can find a local fleet', () => {
  const remote = NAMES.filter((name) => takes(name, '--table') || takes(name, '--group'));
  expect(remote.filter((name) => !takes(name, '--dir'))).toEqual([...ALWAYS_JSON, 'invoke']);
});

test.each([[[`stat${STEERING}`]], [['status', `--${HUGE}`]], [['explain']]])(
  'misuse %# points to the help',
  async (words) => {
    const result = await finished(words);
    expect(result).toMatchObject({ status: 2, err: expect.stringContaining('--help') });
    expectClean(result);
  },
);
