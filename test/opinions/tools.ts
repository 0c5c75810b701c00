// Installs and starts other people's programs, for the checks that ask them for a second opinion.
import { execFileSync, spawn } from 'node:child_process';
import { join } from 'node:path';
import { createInterface } from 'node:readline';

export const ROOT = join(import.meta.dirname, '..', '..');
/** Where the tests' templates are saved for cfn-lint. They stay until its next run, to be looked at after a failure. */
export const TEMPLATES = join(ROOT, '.cache', 'templates');
const START_LIMIT_MS = 120_000;

/** The folder of a tool of scripts/tools, which is installed if it is not there yet. */
export function installed(name: string): string {
  const script = join(ROOT, 'scripts', 'tools', `${name}.sh`);
  return execFileSync('bash', [script], { encoding: 'utf8', stdio: ['ignore', 'pipe', 'inherit'] }).trim();
}

/**
 * Starts a server that ends with this process, and gives its URL once it listens.
 * @param listening matches the line in which the server says so, with the port as its first group
 */
export function serve(program: string, args: string[], listening: RegExp): Promise<{ url: string; stop(): void }> {
  const server = spawn(program, args, { stdio: ['ignore', 'pipe', 'pipe'] });
  const stop = (): void => void server.kill('SIGKILL');
  process.on('exit', stop);
  const said: string[] = [];
  return new Promise((resolve, reject) => {
    const fail = (why: string): void => reject(new Error([`${program} ${why}.`, ...said].join('\n')));
    setTimeout(fail, START_LIMIT_MS, 'did not start listening').unref();
    server.on('error', ({ message }) => fail(`could not be started: ${message}`));
    server.on('close', () => fail('ended before it listened'));
    for (const stream of [server.stdout, server.stderr]) {
      createInterface(stream).on('line', (line) => {
        said.push(line);
        const port = listening.exec(line)?.[1];
        if (port) resolve({ url: `http://127.0.0.1:${port}`, stop });
      });
    }
  });
}
