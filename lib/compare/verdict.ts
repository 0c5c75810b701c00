// The sentences that answer "what would idlefence save me?".
import { sum } from 'd3-array';
import { PEER_NAMES } from './peers/controllers.ts';
import type { Result } from './results.ts';
import { type Saving, savingsByScenario, wasteRatio } from './savings.ts';
import { count, percent, plural, replacementSentences, surplusSentences, time, wholeDollars } from './wording.ts';

function describeSaving({ bestPeer, shareOfBill, netDollarsAMonth: net }: Saving, ours: Result): string {
  if (!ours.metTargetWait) {
    const peers = bestPeer ? `${bestPeer} met it` : 'so did the peers';
    return `idlefence missed the target wait, with ${time(ours.queueWaitSeconds)}, and ${peers}. No saving is claimed.`;
  }
  if (shareOfBill === null) return 'idlefence met the target wait, and no peer on SQS did.';
  const bill = `${percent(Math.abs(shareOfBill))} ${shareOfBill < 0 ? 'more' : 'less'}`;
  const hours = `idlefence billed ${bill} than the best peer, ${bestPeer}.`;
  if (net === null) return hours;
  return `${hours} With its own cost, that ${net < 0 ? 'loses' : 'saves'} ${wholeDollars(Math.abs(net))} a month.`;
}

function savingSentences(results: readonly Result[]): string[] {
  const ours = results.filter(({ strategy, metTargetWait }) => strategy === 'idlefence' && metTargetWait !== null);
  if (ours.length === 0) return [];
  const savings = savingsByScenario(results).map(
    (saving, index) => `${saving.scenario}: ${describeSaving(saving, ours[index] as Result)}`,
  );
  const ratios = PEER_NAMES.flatMap((peer) => {
    const { times, scenarios } = wasteRatio(results, peer);
    const over =
      ours.length > 1 ? `, as a geometric mean of the ${plural(scenarios, 'scenario')} in which both met the wait` : '';
    return scenarios > 0 ? `idlefence wasted ${times.toFixed(2)} times as much as ${peer}${over}.` : [];
  });
  const killed = count(sum(ours, ({ jobsKilled }) => jobsKilled));
  return [
    `Sizing its own fleet, idlefence killed ${killed} of ${plural(
      sum(ours, ({ jobs }) => jobs),
      'job',
    )}.`,
    ...savings,
    ...ratios,
  ];
}

export const summarySentences = (results: readonly Result[]): string[] => [
  ...savingSentences(results),
  ...surplusSentences(results),
  ...replacementSentences(results),
];
