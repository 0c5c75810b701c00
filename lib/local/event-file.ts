// Reads the files that users give to commands, such as events and scenarios, with a size limit and errors that name the
// line.
import { createReadStream } from 'node:fs';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { getStreamAsBuffer, MaxBufferError } from 'get-stream';
import { type ParseErrorCode, parse, printParseErrorCode, visit } from 'jsonc-parser';
import { messageOf, SettingError } from '../core/errors.ts';

export interface FileKind {
  readonly noun: string;
  readonly megabytes: number;
  /** How an error describes the limit. @default "the limit of N MB" */
  readonly limit?: string;
}

const EVENT: FileKind = { noun: 'event', megabytes: 6, limit: "Lambda's limit of 6 MB for an event" };
const MAX_DEPTH = 100;
const LENIENT = { allowTrailingComma: true };
/** Text that comes along when a sample is pasted from documentation: ellipses, non-breaking spaces and code fences. */
const FILLER = /^(?:(?:\s|\.\.\.|…)+|```\w*)$/;

/** `CloseBraceExpected` becomes "close brace expected". */
const inWords = (code: ParseErrorCode): string =>
  printParseErrorCode(code)
    .replace(/\B[A-Z]/g, ' $&')
    .toLowerCase();

/** Throws at the first thing that the parser would have to guess about. */
function check(text: string, name: string, noun: string): void {
  const keysByDepth: Set<string>[] = [];
  function refuse(line: number, column: number, problem: string): never {
    throw new SettingError(`${name}, line ${line + 1}, column ${column + 1}: ${problem}`);
  }
  function enter(_offset: number, _length: number, line: number, column: number): void {
    if (keysByDepth.push(new Set()) > MAX_DEPTH) refuse(line, column, `nested more than ${MAX_DEPTH} deep.`);
  }
  const leave = (): void => void keysByDepth.pop();
  visit(
    text,
    {
      onObjectBegin: enter,
      onArrayBegin: enter,
      onObjectEnd: leave,
      onArrayEnd: leave,
      onObjectProperty(key, _offset, _length, line, column) {
        const keys = keysByDepth.at(-1);
        if (keys?.has(key)) refuse(line, column, `${JSON.stringify(key.slice(0, 40))} is given twice. Keep one.`);
        keys?.add(key);
      },
      onError(code, offset, length, line, column) {
        const found = text.slice(offset, offset + length);
        if (FILLER.test(found)) return;
        const cutShort = offset + length >= text.length && keysByDepth.length > 0;
        if (cutShort || length === 0) refuse(line, column, `the text ends before the ${noun} does. Was it cut short?`);
        refuse(line, column, `${inWords(code)} at ${JSON.stringify(found.slice(0, 40))}.`);
      },
    },
    LENIENT,
  );
}

/** Reads JSON as people paste it: with comments, trailing commas and `...`, in UTF-8 or any encoding with a BOM. */
export function parseEvent(bytes: Uint8Array, name: string, noun: string = EVENT.noun): unknown {
  const text = legacyHookDecode(bytes);
  if (text.trim() === '') throw new SettingError(`${name} is empty.`);
  check(text, name, noun);
  return parse(text, [], LENIENT);
}

const displayName = (path: string): string => (path === '-' ? 'Standard input' : path);

/** @param path a file, or `-` for standard input */
function readBytes(path: string, { noun, megabytes, limit }: FileKind): Promise<Uint8Array> {
  const source = path === '-' ? process.stdin : createReadStream(path);
  return getStreamAsBuffer(source, { maxBuffer: megabytes * 1024 * 1024 }).catch((cause: unknown) => {
    const tooLarge = `is over ${limit ?? `the limit of ${megabytes} MB for a ${noun}`}.`;
    const problem = cause instanceof MaxBufferError ? tooLarge : `cannot be read: ${messageOf(cause)}`;
    throw new SettingError(`${displayName(path)} ${problem}`, { cause });
  });
}

export const readText = async (path: string, kind: FileKind): Promise<string> =>
  legacyHookDecode(await readBytes(path, kind));

export const readJson = async (path: string, kind: FileKind): Promise<unknown> =>
  parseEvent(await readBytes(path, kind), displayName(path), kind.noun);

export const readEvent = (path: string): Promise<unknown> => readJson(path, EVENT);
