import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { decide, SCOPES } from '../../lib/policy/decide.ts';
import { samePlace, totalWanted } from '../../lib/policy/request.ts';
import { recordOf } from '../support/records.ts';

const place = { zone: fc.constantFrom('a', 'b', 'c'), market: fc.constantFrom('spot', 'on-demand') };
const candidates = fc
  .array(fc.record({ ...place, state: fc.constantFrom('idle', 'claimed'), idleMs: fc.nat(3) }), { maxLength: 20 })
  .map((list) =>
    list.map(({ zone, market, ...rest }, index) => {
      const id = `i-${index}`;
      return {
        id,
        zone,
        market,
        suggested: true,
        weight: 1,
        scores: [],
        record: recordOf({ id, zone, market, ...rest }, 1e12),
      };
    }),
  );
const quotas = fc.uniqueArray(fc.record({ ...place, wanted: fc.nat(4) }), { comparator: samePlace });

const forAll = (check) =>
  fc.assert(fc.property(candidates, quotas, (all, asked) => check(decide(all, asked, SCOPES), all, asked)));

test('it picks as many as were asked or as there are, each once, and overfills no quota', async () => {
  await forAll((picks, all, asked) => {
    expect(new Set(picks.map((pick) => pick.candidate.id)).size).toBe(picks.length);
    expect(picks).toHaveLength(Math.min(all.length, totalWanted(asked)));
    for (const [index, quota] of asked.entries()) {
      expect(picks.filter((pick) => pick.quota === index).length).toBeLessThanOrEqual(quota.wanted);
    }
  });
});

test('each place, and each purchase option, gives all that it can before another stands in', async () => {
  await forAll((picks, all, asked) => {
    for (const [index, quota] of asked.entries()) {
      const own = picks.filter((pick) => pick.quota === index && samePlace(pick.candidate, quota));
      expect(own).toHaveLength(Math.min(quota.wanted, all.filter((one) => samePlace(one, quota)).length));
    }
    for (const market of ['spot', 'on-demand']) {
      const ofMarket = (one) => one.market === market;
      const own = picks.filter((pick) => ofMarket(pick.candidate) && ofMarket(asked[pick.quota]));
      expect(own).toHaveLength(Math.min(totalWanted(asked.filter(ofMarket)), all.filter(ofMarket).length));
    }
  });
});

test('the order of the candidates does not matter', async () => {
  await forAll((picks, all, asked) => {
    expect(decide(all.toReversed(), asked, SCOPES)).toEqual(picks);
  });
});

test('within a place, claimed instances go first, then the longest idle', async () => {
  const rank = ({ record }) => (record.claim ? 0 : 1e13) + record.idleSince;
  await forAll((picks, all) => {
    const picked = picks.map((pick) => pick.candidate);
    for (const left of all.filter((one) => !picked.includes(one))) {
      for (const taken of picked.filter((one) => samePlace(one, left))) {
        expect(rank(taken)).toBeLessThanOrEqual(rank(left));
      }
    }
  });
});
