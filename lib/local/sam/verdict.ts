// SAM exits with 0 after a timeout or an error, and a broken policy answers with an empty list. So only the answer counts.
import * as v from 'valibot';
import { summaryIn } from '../lambda.ts';

export interface Output {
  readonly status: number | null;
  readonly stdout: string;
  readonly stderr: string;
}

export type Verdict =
  | { readonly kind: 'passed'; readonly ids: readonly string[] }
  /** `slow`: Auto Scaling would ask again, and the next call might succeed. */
  | { readonly kind: 'failed' | 'slow'; readonly problem: string };

const answer = v.pipe(v.string(), v.parseJson(), v.object({ InstanceIDs: v.array(v.string()) }));

const TOO_SLOW = "A function of another architecture than this machine's is emulated, which may be too slow.";
const CANNOT_REACH = "The container may have no way to this machine. A firewall must let it reach Docker's bridge.";

export function judge({ status, stdout, stderr }: Output, idle: readonly string[]): Verdict {
  const failed = (problem: string): Verdict => ({ kind: 'failed', problem });
  if (status !== 0) return failed(`sam ended with ${status ?? 'a signal'}. Its own message is above.`);
  if (stdout.trim() === '') {
    return { kind: 'slow', problem: `SAM printed no answer. The function may have timed out. ${TOO_SLOW}` };
  }
  const parsed = v.safeParse(answer, stdout);
  if (!parsed.success) return failed(`The function gave no list of InstanceIDs, but ${stdout.trim().slice(0, 500)}`);

  const ids = parsed.output.InstanceIDs;
  const wrong = ids.filter((id) => !idle.includes(id));
  if (wrong.length > 0) return failed(`The answer has instances that are not idle: ${wrong.join(', ')}.`);
  if (ids.length > 0) return { kind: 'passed', ids };

  const empty = `The answer is empty, although ${idle.length} instances are idle.`;
  const summary = summaryIn(stderr.split(/[\r\n]/));
  if (!summary) return failed(`${empty} The function logged no reason.`);
  const { fault, kept } = summary;
  if (!fault) return failed(`${empty} The policy kept instances as: ${Object.keys(kept).join(', ')}.`);
  const problem = `${empty} The policy reported ${fault.reason}: ${fault.detail}`;
  if (fault.reason === 'deadline') return { kind: 'slow', problem: `${problem}\n${TOO_SLOW}` };
  if (fault.reason === 'store-unavailable')
    return { kind: 'slow', problem: `${problem}\n${CANNOT_REACH}\n${TOO_SLOW}` };
  return failed(problem);
}
