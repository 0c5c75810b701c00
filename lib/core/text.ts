/** Escapes control characters as JSON does, so that text from outside cannot steer a terminal. Line feeds stay. */
export function printable(text: string): string {
  return text.replace(/[^\P{Cc}\n]|\p{Bidi_C}/gu, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

/** Like `printable`, but it escapes line feeds too, so that text from outside cannot start a line of its own. */
export const oneLine = (text: string): string => printable(text).replaceAll('\n', '\\n');
