# The shipped kinds and their parts. A language model wrote this by looking at unlabelled photos: it is model-labelled.
# Each point is x,y in per cent of the photo's width and height. `also` has further photos of the kind, without points.
# docs/names.md has the rules. After a change, run: python weights/build_names.py {small,base} PHOTOS

bird:
  parts: [head, head/beak, body, wing, tail, leg]
  points:
    imagenet_0011.jpg:
      head: 71,71 77,72 71,81
      head/beak: 82,81
      body: 58,75 54,50 64,56 40,42
      wing: 45,61 55,62 31,58
      tail: 18,30 27,38
      leg: 64,43 71,41
    imagenet_0012.jpg:
      head: 66,27 64,33 67,36
      head/beak: 71,31
      body: 68,45 61,55 57,38
      wing: 52,48 43,51 58,46
      tail: 24,60 30,57
      leg: 58,64
    imagenet_0014.jpg:
      head: 65,23 63,27
      head/beak: 70,24
      body: 62,36 58,40
      wing: 47,37
      tail: 35,47 40,44
    imagenet_0015.jpg:
      head: 38,19 38,26
      head/beak: 40,20
      body: 36,44 42,54 39,35
      wing: 50,46 52,56
      leg: 42,68
    imagenet_0016.jpg:
      head: 43,27 39,33
      head/beak: 57,30
      body: 45,44 48,59
      wing: 62,52
      tail: 68,87 65,77
      leg: 39,69 56,68
    imagenet_0017.jpg:
      head: 48,16 44,36 52,26 42,50
      head/beak: 27,35 29,49
      body: 54,80 45,68 65,80 61,48
      wing: 30,78 75,66
    imagenet_0019.jpg:
      head: 59,26 56,36 61,44
      body: 57,60 48,65 47,33
      wing: 39,49 42,41
      tail: 25,59
      leg: 51,86 62,76
    imagenet_0020.jpg:
      head: 58,24 55,30 61,31
      head/beak: 68,26
      body: 58,48 49,38 48,63 36,44
      wing: 45,52 39,56
      tail: 26,42 30,48
      leg: 41,75 48,79 54,87
    imagenet_0022.jpg:
      head: 60,60
      body: 45,61
      wing: 53,43 61,37 48,73 61,83
      tail: 23,61
    imagenet_0024.jpg:
      head: 52,25 45,40 61,45
      head/beak: 53,49
      body: 48,71 61,71 39,62
    imagenet_0058.jpg:
      head: 55,64
      head/beak: 60,67
      body: 54,75 45,66
      wing: 44,72
      tail: 34,68
    imagenet_0083.jpg:
      head: 71,18 69,27
      head/beak: 76,20
      body: 68,53 57,44 45,78
      wing: 45,53 34,64
      tail: 22,77
      leg: 47,89
    imagenet_0086.jpg:
      head: 39,20 34,31 36,40
      head/beak: 43,31
      body: 39,58 43,71 51,45
      wing: 54,60 60,69
      tail: 74,73 71,61
      leg: 43,87 58,88
    imagenet_0087.jpg:
      head: 38,25 46,34 34,43
      head/beak: 13,32
      body: 43,62 67,37 62,66
      wing: 84,43
      leg: 40,87 78,82
    imagenet_0089.jpg:
      head: 53,20 54,24
      head/beak: 64,20
      body: 55,32 51,38
      wing: 41,38 37,45
      tail: 32,55 26,66
    imagenet_0090.jpg:
      head: 46,16 43,31
      head/beak: 34,13 33,31
      body: 42,58 54,78 62,38
      wing: 60,54 77,54
      tail: 95,69
      leg: 48,95
    imagenet_0091.jpg:
      head: 64,30 63,37
      head/beak: 72,41
      body: 51,49 43,60
      wing: 39,50 25,66
      tail: 15,60
      leg: 45,71
    imagenet_0093.jpg:
      head: 57,36 64,34 60,46
      head/beak: 45,42 33,54
      body: 61,62 79,44
      wing: 80,62 88,69
      leg: 67,87 97,87
    imagenet_0121.jpg:
      head: 30,14
      head/beak: 19,21
      body: 32,39 43,57 53,37
      wing: 61,44 75,59
      leg: 49,71 47,84
    imagenet_0122.jpg:
      head: 37,31
      head/beak: 28,28
      body: 60,30 68,35
      wing: 57,45 48,62 54,52
      leg: 85,44 78,40
    imagenet_0132.jpg:
      head: 44,42
      body: 45,51 49,54
      wing: 53,47
      tail: 62,46
      leg: 49,62
    imagenet_0133.jpg:
      head: 57,54
      head/beak: 57,64
      body: 52,53 51,41
      wing: 44,43
      tail: 36,37
      leg: 46,61
    imagenet_0136.jpg:
      head: 54,49
      body: 56,53
      wing: 46,57 63,46
      tail: 61,55
    imagenet_0966.jpg:
      head: 42,41 41,49
      head/beak: 33,46
      body: 46,58 51,68 54,47
      wing: 61,56 65,63
      tail: 77,37 71,48
      leg: 55,79 63,79 47,84
  also: [imagenet_0007.jpg, imagenet_0008.jpg, imagenet_0009.jpg, imagenet_0018.jpg, imagenet_0071.jpg,
    imagenet_0078.jpg, imagenet_0079.jpg, imagenet_0080.jpg, imagenet_0081.jpg, imagenet_0084.jpg,
    imagenet_0085.jpg, imagenet_0088.jpg, imagenet_0092.jpg, imagenet_0094.jpg, imagenet_0095.jpg,
    imagenet_0096.jpg, imagenet_0097.jpg, imagenet_0123.jpg, imagenet_0124.jpg, imagenet_0125.jpg,
    imagenet_0127.jpg, imagenet_0128.jpg, imagenet_0129.jpg, imagenet_0130.jpg, imagenet_0131.jpg,
    imagenet_0134.jpg, imagenet_0135.jpg, imagenet_0137.jpg, imagenet_0138.jpg, imagenet_0139.jpg,
    imagenet_0141.jpg, imagenet_0362.jpg, imagenet_0963.jpg, imagenet_0964.jpg]

mammal:
  parts: [head, body, leg, tail]
  points:
    imagenet_0158.jpg:
      head: 57,15 63,22 38,21
      body: 60,43 43,52 53,32
      leg: 64,64 86,57 28,82 49,80 30,69
      tail: 17,58
    imagenet_0175.jpg:
      head: 51,24 61,20 48,44 41,20
      body: 74,20 68,38
      leg: 65,65 42,56 85,36 67,56
    imagenet_0178.jpg:
      head: 22,25 14,42 30,11
      body: 57,40 42,36 74,40
      leg: 38,78 39,94 80,85 88,80 77,65
      tail: 77,12 83,22
    imagenet_0211.jpg:
      head: 66,30 56,15 76,37 64,49
      body: 33,60 51,65 24,49
      leg: 52,88 71,86 79,95 13,69
      tail: 1,65
    imagenet_0222.jpg:
      head: 68,11 74,12
      body: 48,32 57,34 39,24
      leg: 32,52 41,52 51,65 55,60 53,52
      tail: 31,18
    imagenet_0323.jpg:
      head: 13,56 15,67
      body: 42,28 60,28 74,16 19,32
      leg: 33,52 34,63 78,48 80,58
      tail: 88,20 91,44
    imagenet_0333.jpg:
      head: 65,32 69,40 61,28
      body: 27,36 42,46 51,54 18,26
      leg: 14,63 15,52 34,71 47,77 49,69 43,65
    imagenet_0334.jpg:
      head: 72,36 72,28
      body: 43,43 57,42
      leg: 18,55 26,55 53,55 64,52
    imagenet_0640.jpg:
      head: 48,72
      body: 37,74
      leg: 29,84 42,83
    imagenet_0654.jpg:
      head: 55,54 83,58
      body: 43,56 74,60
      leg: 38,78 45,80 52,80 74,80 80,80
    imagenet_1041.jpg:
      head: 51,54
      body: 57,58
      leg: 50,74 54,74 58,74
      tail: 62,71
    imagenet_1047.jpg:
      head: 48,45
      body: 24,62 37,56
      leg: 36,78 44,77 12,83
    imagenet_1103.jpg:
      head: 46,36 50,28
      body: 61,43 57,57
      leg: 43,50 62,65
      tail: 65,19 76,28 74,40
    imagenet_1113.jpg:
      head: 29,68 27,77
      body: 60,49 74,44 39,46 83,30
      leg: 40,70 51,74 80,76 73,72 92,53
      tail: 85,55
    imagenet_1128.jpg:
      head: 65,46 65,56 57,37 58,48
      body: 68,66 74,60 46,54
      leg: 68,85 62,83 46,75
    imagenet_1132.jpg:
      head: 48,42 48,51
      body: 64,45 58,58 68,33
      leg: 51,80 56,83 70,69
    imagenet_1138.jpg:
      head: 64,30 57,24
      body: 36,46 48,45 58,42 39,58
      leg: 19,76 25,80 49,76 49,60 23,60
      tail: 13,52
    imagenet_1165.jpg:
      head: 57,43 60,54
      body: 47,48
      leg: 40,64 51,61 56,61
      tail: 35,50
    imagenet_1169.jpg:
      head: 16,27 28,25 9,50
      body: 57,25 75,21 71,46
      leg: 43,71 71,78 91,85 25,57 68,93
      tail: 91,43 91,60
    imagenet_1179.jpg:
      head: 42,60 43,73 36,50
      body: 77,30 89,28 61,36
      leg: 57,75 85,65 92,52
    imagenet_1517.jpg:
      head: 34,39
      body: 69,48 71,62 55,41
      leg: 40,58 60,74
      tail: 90,78 97,91
    voc_1950.jpg:
      head: 47,34 40,41
      body: 71,66 57,52 86,73
      leg: 50,75
    voc_1998.jpg:
      body: 54,67 80,67 18,52 45,48
      tail: 5,75 7,58
    voc_2067.jpg:
      head: 54,54 55,74
      body: 80,58 92,54 71,65
      leg: 63,91 71,91 98,87
  also: [imagenet_0098.jpg, imagenet_0099.jpg, imagenet_0100.jpg, imagenet_0101.jpg, imagenet_0143.jpg,
    imagenet_0144.jpg, imagenet_0145.jpg, imagenet_0148.jpg, imagenet_0150.jpg, imagenet_0153.jpg,
    imagenet_0154.jpg, imagenet_0155.jpg, imagenet_0160.jpg, imagenet_0161.jpg, imagenet_0162.jpg,
    imagenet_0164.jpg, imagenet_0166.jpg, imagenet_0168.jpg, imagenet_0169.jpg, imagenet_0170.jpg,
    imagenet_0172.jpg, imagenet_0173.jpg, imagenet_0176.jpg, imagenet_0177.jpg, imagenet_0179.jpg,
    imagenet_0182.jpg, imagenet_0186.jpg, imagenet_0193.jpg, imagenet_0194.jpg, imagenet_0196.jpg,
    imagenet_0197.jpg, imagenet_0198.jpg, imagenet_0203.jpg, imagenet_0204.jpg, imagenet_0207.jpg,
    imagenet_0209.jpg, imagenet_0210.jpg, imagenet_0212.jpg, imagenet_0213.jpg, imagenet_0214.jpg,
    imagenet_0215.jpg, imagenet_0216.jpg, imagenet_0217.jpg, imagenet_0220.jpg, imagenet_0221.jpg,
    imagenet_0223.jpg, imagenet_0227.jpg, imagenet_0228.jpg, imagenet_0231.jpg, imagenet_0233.jpg,
    imagenet_0243.jpg, imagenet_0245.jpg, imagenet_0246.jpg, imagenet_0247.jpg, imagenet_0254.jpg,
    imagenet_0255.jpg, imagenet_0256.jpg, imagenet_0259.jpg, imagenet_0261.jpg, imagenet_0262.jpg,
    imagenet_0264.jpg, imagenet_0265.jpg, imagenet_0266.jpg, imagenet_0267.jpg, imagenet_0268.jpg,
    imagenet_0270.jpg, imagenet_0271.jpg, imagenet_0272.jpg, imagenet_0273.jpg, imagenet_0274.jpg,
    imagenet_0275.jpg, imagenet_0276.jpg, imagenet_0278.jpg, imagenet_0279.jpg, imagenet_0281.jpg,
    imagenet_0282.jpg, imagenet_0283.jpg, imagenet_0284.jpg, imagenet_0317.jpg, imagenet_0318.jpg,
    imagenet_0320.jpg, imagenet_0321.jpg, imagenet_0322.jpg, imagenet_0324.jpg, imagenet_0327.jpg,
    imagenet_0328.jpg, imagenet_0329.jpg, imagenet_0330.jpg, imagenet_0331.jpg, imagenet_0332.jpg,
    imagenet_0336.jpg, imagenet_0337.jpg, imagenet_0339.jpg, imagenet_0341.jpg, imagenet_0342.jpg,
    imagenet_0343.jpg, imagenet_0345.jpg, imagenet_0346.jpg, imagenet_0348.jpg, imagenet_0350.jpg,
    imagenet_0351.jpg, imagenet_0352.jpg, imagenet_0353.jpg, imagenet_0354.jpg, imagenet_0355.jpg,
    imagenet_0357.jpg, imagenet_0358.jpg, imagenet_0359.jpg, imagenet_0361.jpg, imagenet_0363.jpg,
    imagenet_0364.jpg, imagenet_0367.jpg, imagenet_0369.jpg, imagenet_0370.jpg, imagenet_0434.jpg,
    imagenet_0572.jpg, imagenet_0758.jpg, imagenet_0804.jpg, imagenet_0998.jpg, imagenet_1000.jpg,
    imagenet_1001.jpg, imagenet_1026.jpg, imagenet_1032.jpg, imagenet_1036.jpg, imagenet_1037.jpg,
    imagenet_1038.jpg, imagenet_1039.jpg, imagenet_1040.jpg, imagenet_1042.jpg, imagenet_1043.jpg,
    imagenet_1044.jpg, imagenet_1046.jpg, imagenet_1048.jpg, imagenet_1049.jpg, imagenet_1050.jpg,
    imagenet_1051.jpg, imagenet_1052.jpg, imagenet_1053.jpg, imagenet_1054.jpg, imagenet_1055.jpg,
    imagenet_1087.jpg, imagenet_1088.jpg, imagenet_1089.jpg, imagenet_1091.jpg, imagenet_1092.jpg,
    imagenet_1093.jpg, imagenet_1094.jpg, imagenet_1101.jpg, imagenet_1102.jpg, imagenet_1104.jpg,
    imagenet_1105.jpg, imagenet_1106.jpg, imagenet_1107.jpg, imagenet_1108.jpg, imagenet_1109.jpg,
    imagenet_1111.jpg, imagenet_1112.jpg, imagenet_1115.jpg, imagenet_1116.jpg, imagenet_1117.jpg,
    imagenet_1118.jpg, imagenet_1119.jpg, imagenet_1123.jpg, imagenet_1124.jpg, imagenet_1125.jpg,
    imagenet_1126.jpg, imagenet_1127.jpg, imagenet_1129.jpg, imagenet_1131.jpg, imagenet_1133.jpg,
    imagenet_1134.jpg, imagenet_1135.jpg, imagenet_1136.jpg, imagenet_1137.jpg, imagenet_1141.jpg,
    imagenet_1142.jpg, imagenet_1143.jpg, imagenet_1144.jpg, imagenet_1146.jpg, imagenet_1149.jpg,
    imagenet_1154.jpg, imagenet_1157.jpg, imagenet_1158.jpg, imagenet_1160.jpg, imagenet_1162.jpg,
    imagenet_1163.jpg, imagenet_1164.jpg, imagenet_1166.jpg, imagenet_1167.jpg, imagenet_1168.jpg,
    imagenet_1170.jpg, imagenet_1171.jpg, imagenet_1172.jpg, imagenet_1173.jpg, imagenet_1174.jpg,
    imagenet_1175.jpg, imagenet_1176.jpg, imagenet_1177.jpg, imagenet_1178.jpg, imagenet_1294.jpg,
    imagenet_1365.jpg, imagenet_1543.jpg, imagenet_1559.jpg, imagenet_1569.jpg, voc_1889.jpg, voc_1898.jpg,
    voc_1900.jpg, voc_1912.jpg, voc_1918.jpg, voc_1956.jpg, voc_2032.jpg, voc_2034.jpg, voc_2036.jpg,
    voc_2113.jpg]

person:
  parts: [head, head/hair, torso, arm, leg]
  points:
    imagenet_0401.jpg:
      head: 53,28
      torso: 54,46 53,58
      arm: 43,47 63,47
      leg: 48,77 56,85
    imagenet_0496.jpg:
      head: 47,7 44,14
      head/hair: 50,19
      torso: 79,25 83,36
      arm: 64,32 62,48
      leg: 71,59 71,75 68,82
    imagenet_0571.jpg:
      head: 46,37
      torso: 46,56
      arm: 41,51 52,51
      leg: 43,76 54,85
    imagenet_0588.jpg:
      head: 75,27
      head/hair: 82,8 91,15
      torso: 70,49 64,65
      arm: 88,57 86,80 65,89 43,86 49,65
      leg: 33,61 21,76
    imagenet_0824.jpg:
      head: 71,18
      head/hair: 80,11
      torso: 88,36 88,55
      arm: 68,44 63,66
      leg: 75,77 80,87
    imagenet_0857.jpg:
      head: 54,20 54,12
      head/hair: 54,6
      torso: 40,46 66,53 52,64 52,80
      arm: 19,50 10,62 29,81 88,50 92,68 72,83
      leg: 38,93 66,93
    imagenet_1349.jpg:
      head: 39,21
      head/hair: 41,27
      torso: 39,33 38,44
      arm: 33,31 45,40
      leg: 38,62 34,80
    imagenet_1452.jpg:
      head: 49,30
      torso: 52,51
      arm: 58,32 45,26
      leg: 49,77 52,93
    imagenet_1607.jpg:
      head: 33,16
      head/hair: 42,11
      torso: 65,34 45,30
      arm: 53,34 43,43 34,44
      leg: 45,55 37,71 29,84 73,59 79,75 79,88
    imagenet_1639.jpg:
      head: 42,16 41,22 82,15
      torso: 58,39 84,30
      arm: 51,30 46,41 36,41 70,27
      leg: 48,64 44,82 52,97 69,50 79,60
    imagenet_1647.jpg:
      head: 51,43
      torso: 51,49
      leg: 49,59 56,59
    imagenet_1664.jpg:
      head: 32,13 69,20
      torso: 33,29 49,40 70,36
      arm: 81,31 51,22
      leg: 29,60 47,69 64,65 62,87
    imagenet_1666.jpg:
      head: 59,40
      head/hair: 53,36
      torso: 60,53 60,64
      arm: 32,51 19,43 78,46
      leg: 55,78 54,93 78,82
    voc_1903.jpg:
      head: 59,11 60,23
      torso: 54,32
      arm: 51,52 70,44 76,58
      leg: 54,69 54,91 45,52
    voc_1919.jpg:
      head: 56,20 55,10
      torso: 57,43 55,62 55,32
      arm: 36,46 80,43 77,64 85,78
      leg: 52,82 21,80
    voc_1947.jpg:
      head: 70,25 65,14
      torso: 62,41
      arm: 34,48 58,49 85,48
      leg: 28,71 16,82 50,84 50,73
    voc_1969.jpg:
      head: 27,34 28,45
      head/hair: 16,20 13,34
      torso: 30,72 27,92 18,68
      arm: 54,59 68,83 7,83
    voc_1976.jpg:
      head: 79,32
      head/hair: 79,27
      torso: 80,46 79,58
      arm: 71,37 85,54 82,68
      leg: 77,73 83,87
    voc_2049.jpg:
      head: 59,37
      torso: 59,46 62,56
      arm: 49,50
      leg: 55,66 65,66 51,75
    voc_2071.jpg:
      head: 51,27
      head/hair: 51,18
      torso: 52,46 52,65
      arm: 40,58 64,58 64,73 39,78
      leg: 49,87 57,89
    voc_2085.jpg:
      head: 61,10 58,19
      torso: 70,32 74,44
      arm: 60,41 46,36 32,42
      leg: 66,55 58,69 55,85
    voc_2092.jpg:
      head: 63,36 63,49
      head/hair: 61,16 76,45 53,52
      torso: 64,72 62,92
      arm: 40,83 86,83
    voc_2096.jpg:
      head: 71,20
      head/hair: 74,15
      torso: 73,41 72,60
      arm: 65,51 79,52 82,40
      leg: 68,80 77,92
    voc_2119.jpg:
      head: 44,18
      head/hair: 43,8
      torso: 46,42 45,30
      arm: 31,48 62,42
  also: [imagenet_0004.jpg, imagenet_0151.jpg, imagenet_0191.jpg, imagenet_0192.jpg, imagenet_0205.jpg,
    imagenet_0229.jpg, imagenet_0252.jpg, imagenet_0371.jpg, imagenet_0377.jpg, imagenet_0380.jpg,
    imagenet_0381.jpg, imagenet_0391.jpg, imagenet_0396.jpg, imagenet_0409.jpg, imagenet_0411.jpg,
    imagenet_0435.jpg, imagenet_0439.jpg, imagenet_0446.jpg, imagenet_0448.jpg, imagenet_0453.jpg,
    imagenet_0464.jpg, imagenet_0473.jpg, imagenet_0483.jpg, imagenet_0516.jpg, imagenet_0525.jpg,
    imagenet_0530.jpg, imagenet_0532.jpg, imagenet_0534.jpg, imagenet_0540.jpg, imagenet_0549.jpg,
    imagenet_0558.jpg, imagenet_0563.jpg, imagenet_0570.jpg, imagenet_0582.jpg, imagenet_0585.jpg,
    imagenet_0601.jpg, imagenet_0609.jpg, imagenet_0610.jpg, imagenet_0612.jpg, imagenet_0613.jpg,
    imagenet_0641.jpg, imagenet_0655.jpg, imagenet_0657.jpg, imagenet_0663.jpg, imagenet_0676.jpg,
    imagenet_0706.jpg, imagenet_0713.jpg, imagenet_0731.jpg, imagenet_0746.jpg, imagenet_0748.jpg,
    imagenet_0750.jpg, imagenet_0752.jpg, imagenet_0783.jpg, imagenet_0792.jpg, imagenet_0805.jpg,
    imagenet_0814.jpg, imagenet_0827.jpg, imagenet_0828.jpg, imagenet_0832.jpg, imagenet_0834.jpg,
    imagenet_0839.jpg, imagenet_0842.jpg, imagenet_0854.jpg, imagenet_0864.jpg, imagenet_0867.jpg,
    imagenet_0887.jpg, imagenet_0910.jpg, imagenet_0926.jpg, imagenet_0931.jpg, imagenet_0932.jpg,
    imagenet_0950.jpg, imagenet_0953.jpg, imagenet_0967.jpg, imagenet_0997.jpg, imagenet_1151.jpg,
    imagenet_1155.jpg, imagenet_1182.jpg, imagenet_1183.jpg, imagenet_1188.jpg, imagenet_1197.jpg,
    imagenet_1202.jpg, imagenet_1209.jpg, imagenet_1213.jpg, imagenet_1215.jpg, imagenet_1218.jpg,
    imagenet_1225.jpg, imagenet_1227.jpg, imagenet_1229.jpg, imagenet_1232.jpg, imagenet_1233.jpg,
    imagenet_1238.jpg, imagenet_1240.jpg, imagenet_1258.jpg, imagenet_1259.jpg, imagenet_1261.jpg,
    imagenet_1268.jpg, imagenet_1269.jpg, imagenet_1271.jpg, imagenet_1272.jpg, imagenet_1273.jpg,
    imagenet_1274.jpg, imagenet_1298.jpg, imagenet_1301.jpg, imagenet_1303.jpg, imagenet_1305.jpg,
    imagenet_1313.jpg, imagenet_1318.jpg, imagenet_1334.jpg, imagenet_1335.jpg, imagenet_1338.jpg,
    imagenet_1344.jpg, imagenet_1346.jpg, imagenet_1348.jpg, imagenet_1350.jpg, imagenet_1353.jpg,
    imagenet_1357.jpg, imagenet_1358.jpg, imagenet_1377.jpg, imagenet_1383.jpg, imagenet_1384.jpg,
    imagenet_1394.jpg, imagenet_1395.jpg, imagenet_1396.jpg, imagenet_1397.jpg, imagenet_1401.jpg,
    imagenet_1402.jpg, imagenet_1416.jpg, imagenet_1424.jpg, imagenet_1425.jpg, imagenet_1426.jpg,
    imagenet_1436.jpg, imagenet_1441.jpg, imagenet_1450.jpg, imagenet_1451.jpg, imagenet_1453.jpg,
    imagenet_1478.jpg, imagenet_1483.jpg, imagenet_1485.jpg, imagenet_1488.jpg, imagenet_1501.jpg,
    imagenet_1504.jpg, imagenet_1505.jpg, imagenet_1506.jpg, imagenet_1508.jpg, imagenet_1531.jpg,
    imagenet_1532.jpg, imagenet_1533.jpg, imagenet_1535.jpg, imagenet_1537.jpg, imagenet_1555.jpg,
    imagenet_1581.jpg, imagenet_1583.jpg, imagenet_1594.jpg, imagenet_1603.jpg, imagenet_1604.jpg,
    imagenet_1623.jpg, imagenet_1625.jpg, imagenet_1635.jpg, imagenet_1636.jpg, imagenet_1637.jpg,
    imagenet_1638.jpg, imagenet_1644.jpg, imagenet_1646.jpg, imagenet_1648.jpg, imagenet_1665.jpg,
    imagenet_1668.jpg, imagenet_1680.jpg, imagenet_1694.jpg, imagenet_1695.jpg, imagenet_1699.jpg,
    imagenet_1701.jpg, imagenet_1702.jpg, imagenet_1703.jpg, imagenet_1704.jpg, imagenet_1705.jpg,
    imagenet_1736.jpg, imagenet_1740.jpg, imagenet_1754.jpg, imagenet_1755.jpg, imagenet_1769.jpg,
    imagenet_1776.jpg, imagenet_1792.jpg, imagenet_1844.jpg, voc_1902.jpg, voc_1904.jpg, voc_1905.jpg,
    voc_1907.jpg, voc_1908.jpg, voc_1910.jpg, voc_1911.jpg, voc_1913.jpg, voc_1914.jpg, voc_1917.jpg,
    voc_1921.jpg, voc_1925.jpg, voc_1927.jpg, voc_1928.jpg, voc_1929.jpg, voc_1930.jpg, voc_1932.jpg,
    voc_1936.jpg, voc_1938.jpg, voc_1949.jpg, voc_1951.jpg, voc_1960.jpg, voc_1966.jpg, voc_1967.jpg,
    voc_1970.jpg, voc_1971.jpg, voc_1973.jpg, voc_1975.jpg, voc_1977.jpg, voc_1980.jpg, voc_1982.jpg,
    voc_1984.jpg, voc_1985.jpg, voc_1986.jpg, voc_1987.jpg, voc_1990.jpg, voc_1991.jpg, voc_1992.jpg,
    voc_1993.jpg, voc_1994.jpg, voc_1995.jpg, voc_1999.jpg, voc_2006.jpg, voc_2008.jpg, voc_2018.jpg,
    voc_2020.jpg, voc_2021.jpg, voc_2023.jpg, voc_2024.jpg, voc_2027.jpg, voc_2028.jpg, voc_2029.jpg,
    voc_2031.jpg, voc_2037.jpg, voc_2040.jpg, voc_2041.jpg, voc_2042.jpg, voc_2045.jpg, voc_2047.jpg,
    voc_2048.jpg, voc_2052.jpg, voc_2053.jpg, voc_2054.jpg, voc_2057.jpg, voc_2062.jpg, voc_2063.jpg,
    voc_2066.jpg, voc_2068.jpg, voc_2074.jpg, voc_2075.jpg, voc_2076.jpg, voc_2078.jpg, voc_2079.jpg,
    voc_2082.jpg, voc_2083.jpg, voc_2089.jpg, voc_2091.jpg, voc_2093.jpg, voc_2095.jpg, voc_2101.jpg,
    voc_2103.jpg, voc_2104.jpg, voc_2107.jpg, voc_2112.jpg, voc_2114.jpg, voc_2117.jpg, voc_2123.jpg,
    voc_2125.jpg, voc_2126.jpg, voc_2131.jpg, voc_2133.jpg, voc_2135.jpg, voc_2136.jpg, voc_2137.jpg,
    voc_2138.jpg]

car:
  parts: [wheel, window, door, hood, bumper, light, fender, roof, trunk, mirror]
  points:
    imagenet_0415.jpg:
      wheel: 15,61 70,72 65,78
      window: 63,37 46,39 30,36 15,33
      door: 46,53 31,50 48,64 32,60
      hood: 81,46 89,50
      bumper: 87,71 94,66
      fender: 69,55 12,45
      roof: 40,24
    imagenet_0444.jpg:
      window: 59,73 85,73 8,32 59,4
      bumper: 8,71 20,69 49,28 74,27 62,29
      light: 18,56 45,18 77,16
      roof: 72,51 56,50 8,19
      trunk: 61,11 7,46 66,94 88,94
      mirror: 35,56
    imagenet_0485.jpg:
      wheel: 57,79 92,61
      window: 45,39 60,40
      door: 76,57 76,68
      hood: 29,53 45,53
      bumper: 11,78 27,84 41,81 19,68
      light: 40,70
      fender: 57,59 91,44
      mirror: 75,43
    imagenet_0552.jpg:
      wheel: 61,65 82,56
      window: 43,32 59,32 72,32
      door: 72,48 78,46
      hood: 35,43 51,44
      bumper: 17,63 40,66 52,65 30,53
      light: 49,54 16,52
      fender: 63,46
      roof: 53,23
      mirror: 73,37
    imagenet_0577.jpg:
      wheel: 64,78 79,66 28,81
      window: 48,40 61,40
      door: 74,57
      hood: 35,52 51,52
      bumper: 24,73 43,75 55,75 33,63
      light: 51,62 20,61
      fender: 62,57
      roof: 57,32
    imagenet_0595.jpg:
      wheel: 63,71
      window: 61,34 45,36 33,36
      door: 44,52 31,48
      hood: 80,44
      bumper: 84,66 90,52
      light: 76,54
    imagenet_0624.jpg:
      wheel: 50,73 55,78 12,54
      window: 55,30 66,34 22,28 36,32
      door: 35,53 21,46 33,63
      hood: 68,48 82,48
      bumper: 67,77 79,78 90,71 87,61
      light: 73,59
      fender: 51,52 11,39
      roof: 37,20
      mirror: 36,40
    imagenet_0678.jpg:
      wheel: 65,80 92,53
      window: 48,20 62,21 79,21
      door: 80,46 79,59
      hood: 31,44 48,44 21,41
      bumper: 10,69 31,82 51,80 21,72 23,60
      light: 46,63 9,53
      fender: 67,48 94,34
      roof: 64,8
      mirror: 80,31
    imagenet_0694.jpg:
      wheel: 26,93 72,91
      window: 35,36 48,34 61,37
      hood: 37,52 61,52
      bumper: 32,81 48,77 66,81 49,66
      light: 28,64 71,63
      roof: 45,26
      mirror: 18,42
    imagenet_0710.jpg:
      wheel: 50,74 48,68 17,66
      window: 51,42 59,40 25,42 34,43
      door: 36,59 24,57 38,69
      hood: 64,53 74,53 58,52
      bumper: 64,75 78,72 87,69 69,81 78,63
      light: 64,64 86,60
      fender: 49,57 15,50
      roof: 40,33
      mirror: 40,48
    imagenet_0770.jpg:
      wheel: 39,67 13,64
      window: 47,33 61,33 27,33
      door: 28,52 27,67
      hood: 56,46 72,45
      bumper: 52,72 74,70 87,73 67,78
      light: 61,64
      fender: 39,48
      roof: 38,20
      mirror: 29,39
    imagenet_0816.jpg:
      wheel: 55,78 37,60
      window: 68,46 82,46 51,46
      door: 49,60 41,54
      bumper: 72,84 86,80 96,77 5,57
      light: 72,72 97,65 8,49
      fender: 59,66
      roof: 61,36
      trunk: 79,60 90,57 88,69
    imagenet_1288.jpg:
      wheel: 26,77 76,76
      window: 48,54 33,55 63,53
      door: 45,68 55,73
      hood: 83,57
      bumper: 90,73 11,74
      light: 88,63 10,65
      fender: 21,65 75,66
      roof: 42,42
    imagenet_1289.jpg:
      wheel: 40,77 8,64 80,84
      door: 26,60
      fender: 45,57
      trunk: 75,55 81,69
    imagenet_1291.jpg:
      wheel: 43,78
      window: 45,53 59,52
      door: 35,66
      hood: 55,63 68,62
      bumper: 53,80 67,81 68,72
      light: 53,73 78,69
    voc_2000.jpg:
      window: 39,37
      hood: 39,45
      bumper: 22,56 40,57
      light: 22,50 57,51
  also: [imagenet_0629.jpg, imagenet_1287.jpg, imagenet_1290.jpg, voc_2002.jpg, voc_2011.jpg, voc_2013.jpg]

insect:
  parts: [head, thorax, abdomen, leg, antenna]
  points:
    imagenet_0285.jpg:
      head: 34,41
      thorax: 42,40
      abdomen: 55,48 65,51
      leg: 39,63 71,71 41,73 77,58
      antenna: 21,44
    imagenet_0287.jpg:
      head: 19,50
      thorax: 34,42
      abdomen: 57,45 73,52
      leg: 37,73 56,13 65,75 27,72
      antenna: 33,21 42,13
    imagenet_0288.jpg:
      head: 49,54
      thorax: 50,61
      abdomen: 50,76 50,86
      leg: 43,78 57,71 55,85
      antenna: 40,31 58,31 68,9
    imagenet_0290.jpg:
      head: 58,44
      thorax: 50,42
      abdomen: 36,47 30,50
      leg: 27,63 45,63 57,60
    imagenet_0297.jpg:
      head: 71,46
      thorax: 62,36
      abdomen: 48,38 42,48
      leg: 18,27 39,65 77,74 48,16
      antenna: 89,56
    imagenet_1070.jpg:
      head: 36,48
      thorax: 48,44
      abdomen: 63,40
      leg: 76,33 86,42 53,62
      antenna: 16,44
  also: [imagenet_0286.jpg, imagenet_0289.jpg, imagenet_0291.jpg, imagenet_0293.jpg, imagenet_0295.jpg,
    imagenet_0296.jpg, imagenet_0301.jpg, imagenet_0302.jpg, imagenet_0303.jpg, imagenet_1060.jpg,
    imagenet_1061.jpg, imagenet_1067.jpg, imagenet_1069.jpg, imagenet_1071.jpg]

butterfly:
  parts: [wing, body]
  points:
    imagenet_0308.jpg:
      wing: 49,61 31,66 27,85
      body: 40,39
    imagenet_1077.jpg:
      wing: 31,28 38,69 66,71 74,84
      body: 54,44 61,39
    imagenet_1078.jpg:
      wing: 30,32 73,35 52,62 45,50
      body: 51,26 52,40
    imagenet_1081.jpg:
      wing: 27,49 71,47 37,68 57,68
      body: 47,39 47,53
  also: [imagenet_0307.jpg, imagenet_0309.jpg, imagenet_1079.jpg]

fish:
  parts: [body, head, tail, fin]
  points:
    imagenet_0000.jpg:
      body: 54,54 39,56 64,52
      head: 78,54
      tail: 15,67
      fin: 45,38 35,68 51,69 72,69
    imagenet_0001.jpg:
      body: 52,51 42,45
      head: 71,63 76,64
      tail: 19,32 16,47
      fin: 52,29 42,70 33,56
    imagenet_0374.jpg:
      body: 51,43 57,57 42,52
      head: 79,57
      tail: 22,41
      fin: 24,20 21,65 61,73
    imagenet_0957.jpg:
      body: 39,33 54,39
      head: 17,27 13,30
      tail: 76,45 86,31
      fin: 52,18 37,62 58,60
  also: [imagenet_0379.jpg, imagenet_0954.jpg, imagenet_0955.jpg, imagenet_0956.jpg]

lizard:
  parts: [head, body, tail, leg]
  points:
    imagenet_0040.jpg:
      head: 18,14 27,20
      body: 57,45 71,51
      tail: 97,60
      leg: 46,67 39,77 85,69 89,83
    imagenet_0042.jpg:
      head: 79,38
      body: 61,48 55,50
      tail: 36,62 19,60
      leg: 54,67 68,58
    imagenet_0977.jpg:
      head: 83,22 77,27
      body: 42,42 57,40
      tail: 12,73
      leg: 60,56 18,60
    imagenet_0979.jpg:
      head: 83,36
      body: 55,55 65,52
      tail: 13,75 18,62
      leg: 36,60 68,59
  also: [imagenet_0025.jpg, imagenet_0026.jpg, imagenet_0027.jpg, imagenet_0028.jpg, imagenet_0038.jpg,
    imagenet_0039.jpg, imagenet_0043.jpg, imagenet_0044.jpg, imagenet_0046.jpg, imagenet_0047.jpg,
    imagenet_0048.jpg, imagenet_0050.jpg, imagenet_0980.jpg]

bicycle:
  parts: [wheel, frame, saddle, handlebar]
  points:
    imagenet_1243.jpg:
      wheel: 42,76 39,83 85,74 91,65
      frame: 57,56 67,69
      saddle: 71,49
      handlebar: 49,34 60,39
    imagenet_1244.jpg:
      wheel: 30,81 68,83 76,77
      frame: 45,62 51,70
      saddle: 60,47
      handlebar: 39,46
    imagenet_1245.jpg:
      wheel: 40,78 76,71 60,91
      frame: 48,32 33,28
      saddle: 27,8
      handlebar: 44,5
    imagenet_1246.jpg:
      wheel: 15,67 27,87 40,71 85,52 79,71
      frame: 52,30 48,52 64,44 36,40
      saddle: 69,15
      handlebar: 33,17
  also: [imagenet_0677.jpg, imagenet_1247.jpg, imagenet_1741.jpg, imagenet_1778.jpg, voc_1964.jpg, voc_2004.jpg]

motorcycle:
  parts: [wheel, frame, handlebar, saddle]
  points:
    imagenet_1510.jpg:
      wheel: 19,61 85,59 6,41
      frame: 52,34 48,54 39,52
      handlebar: 58,19
      saddle: 34,47
    imagenet_1512.jpg:
      wheel: 18,73 57,73
      frame: 45,60 51,50
      handlebar: 48,44
    voc_2033.jpg:
      wheel: 12,67 82,65
      frame: 42,36 46,63 61,52
      handlebar: 28,22
      saddle: 67,40
    voc_2038.jpg:
      wheel: 24,83
      frame: 33,58 19,56 15,40
      handlebar: 46,40
  also: [imagenet_0492.jpg, imagenet_1509.jpg, imagenet_1511.jpg, imagenet_1513.jpg, voc_1962.jpg, voc_1963.jpg,
    voc_2009.jpg, voc_2070.jpg, voc_2081.jpg]

bus:
  parts: [wheel, body, window]
  points:
    imagenet_0826.jpg:
      wheel: 82,85
      body: 43,43 26,80 62,87 79,69
      window: 38,21 38,60
    imagenet_1278.jpg:
      wheel: 38,74
      body: 31,58 64,67 64,22
      window: 57,42 71,42 33,39
    imagenet_1280.jpg:
      wheel: 33,75
      body: 48,67 71,16 58,81
      window: 62,38 80,38 30,36 45,29
    imagenet_1281.jpg:
      wheel: 41,72 30,69
      body: 51,71 39,52 33,69
      window: 56,61 57,40 36,60 39,44
  also: [imagenet_0735.jpg, imagenet_1277.jpg]

aeroplane:
  parts: [body, wing, tail, engine]
  points:
    imagenet_1185.jpg:
      body: 16,41 45,47 68,53
      wing: 58,54
      tail: 89,41
      engine: 40,54
    imagenet_1186.jpg:
      body: 22,50 51,51 64,53
      wing: 42,57
      tail: 79,38
      engine: 28,58
    imagenet_1189.jpg:
      body: 36,40 51,54 61,62
      wing: 70,42 28,56
      tail: 68,55 77,50
      engine: 56,44 35,53
    voc_2016.jpg:
      body: 54,73
      wing: 80,90 89,87
      tail: 74,69
      engine: 30,73
  also: [imagenet_0385.jpg, imagenet_0765.jpg, imagenet_0847.jpg, imagenet_1187.jpg]

bottle:
  parts: [cap, neck, body, label]
  points:
    imagenet_0418.jpg:
      cap: 11,14 34,13 52,15 74,14
      neck: 11,26 34,26 52,26 74,26 93,25
      body: 12,42 34,42 52,43 73,40 13,80 34,79
      label: 12,63 34,60 52,63 73,62 92,60
    imagenet_0697.jpg:
      cap: 51,11
      neck: 51,27
      body: 52,48 52,87
      label: 52,68
    imagenet_1771.jpg:
      cap: 37,15 81,30
      body: 31,48 28,75 71,67 64,89
    imagenet_1779.jpg:
      cap: 71,9 53,11 39,12
      neck: 71,23 55,23 39,23
      body: 72,46 53,53
      label: 72,68
  also: [imagenet_0674.jpg, imagenet_0850.jpg, imagenet_0858.jpg, imagenet_0915.jpg, imagenet_1546.jpg,
    imagenet_1659.jpg, imagenet_1770.jpg, imagenet_1772.jpg]

mushroom:
  parts: [cap, stem]
  points:
    imagenet_0941.jpg:
      cap: 51,28 36,36 68,38
      stem: 51,60
    imagenet_1837.jpg:
      cap: 45,20 30,28
      stem: 47,46
    imagenet_1839.jpg:
      cap: 51,38 35,42
      stem: 48,69 37,62
  also: [imagenet_0940.jpg, imagenet_0942.jpg, imagenet_0943.jpg, imagenet_1835.jpg, imagenet_1838.jpg]

cup:
  parts: [body, handle, rim]
  points:
    imagenet_0917.jpg:
      body: 39,72 39,42 62,47
      handle: 94,40 85,68
      rim: 42,10 12,11
    imagenet_1519.jpg:
      body: 46,67 48,83
      handle: 76,60 70,73
      rim: 36,37
    imagenet_1521.jpg:
      body: 41,55 41,80
      handle: 89,34 77,55
      rim: 41,21 18,21
    imagenet_1523.jpg:
      body: 58,59 58,80
      handle: 6,30
      rim: 58,18 58,37 88,16
  also: [imagenet_0478.jpg, imagenet_1520.jpg, imagenet_1522.jpg]

chair:
  parts: [back, seat, leg]
  points:
    imagenet_0722.jpg:
      back: 65,28 69,12 61,46
      seat: 30,65 43,67
      leg: 11,77 44,85
    imagenet_1308.jpg:
      back: 42,32
      seat: 49,45
      leg: 49,62 61,56 39,56
    imagenet_1310.jpg:
      back: 30,43
      seat: 52,54
      leg: 38,69 55,71
  also: [imagenet_0403.jpg, imagenet_0531.jpg, voc_2118.jpg]

# Things that resemble those kinds, and are none of them.
unknown:
  also: [imagenet_0005.jpg, imagenet_0030.jpg, imagenet_0031.jpg, imagenet_0032.jpg, imagenet_0034.jpg,
    imagenet_0035.jpg, imagenet_0036.jpg, imagenet_0037.jpg, imagenet_0052.jpg, imagenet_0053.jpg,
    imagenet_0055.jpg, imagenet_0059.jpg, imagenet_0060.jpg, imagenet_0063.jpg, imagenet_0064.jpg,
    imagenet_0069.jpg, imagenet_0070.jpg, imagenet_0072.jpg, imagenet_0073.jpg, imagenet_0074.jpg,
    imagenet_0075.jpg, imagenet_0076.jpg, imagenet_0112.jpg, imagenet_0113.jpg, imagenet_0114.jpg,
    imagenet_0118.jpg, imagenet_0387.jpg, imagenet_0392.jpg, imagenet_0407.jpg, imagenet_0413.jpg,
    imagenet_0417.jpg, imagenet_0419.jpg, imagenet_0430.jpg, imagenet_0442.jpg, imagenet_0450.jpg,
    imagenet_0452.jpg, imagenet_0484.jpg, imagenet_0494.jpg, imagenet_0517.jpg, imagenet_0520.jpg,
    imagenet_0527.jpg, imagenet_0533.jpg, imagenet_0537.jpg, imagenet_0544.jpg, imagenet_0557.jpg,
    imagenet_0564.jpg, imagenet_0578.jpg, imagenet_0589.jpg, imagenet_0596.jpg, imagenet_0622.jpg,
    imagenet_0627.jpg, imagenet_0660.jpg, imagenet_0668.jpg, imagenet_0680.jpg, imagenet_0684.jpg,
    imagenet_0685.jpg, imagenet_0690.jpg, imagenet_0715.jpg, imagenet_0757.jpg, imagenet_0762.jpg,
    imagenet_0768.jpg, imagenet_0773.jpg, imagenet_0777.jpg, imagenet_0784.jpg, imagenet_0799.jpg,
    imagenet_0802.jpg, imagenet_0803.jpg, imagenet_0808.jpg, imagenet_0818.jpg, imagenet_0819.jpg,
    imagenet_0862.jpg, imagenet_0876.jpg, imagenet_0918.jpg, imagenet_0961.jpg, imagenet_0962.jpg,
    imagenet_0968.jpg, imagenet_0971.jpg, imagenet_0972.jpg, imagenet_0973.jpg, imagenet_0974.jpg,
    imagenet_0976.jpg, imagenet_0981.jpg, imagenet_0985.jpg, imagenet_0986.jpg, imagenet_0987.jpg,
    imagenet_0988.jpg, imagenet_0989.jpg, imagenet_0990.jpg, imagenet_0991.jpg, imagenet_0992.jpg,
    imagenet_1003.jpg, imagenet_1005.jpg, imagenet_1006.jpg, imagenet_1011.jpg, imagenet_1013.jpg,
    imagenet_1014.jpg, imagenet_1196.jpg, imagenet_1199.jpg, imagenet_1234.jpg, imagenet_1235.jpg,
    imagenet_1236.jpg, imagenet_1237.jpg, imagenet_1267.jpg, imagenet_1292.jpg, imagenet_1295.jpg,
    imagenet_1296.jpg, imagenet_1315.jpg, imagenet_1341.jpg, imagenet_1415.jpg, imagenet_1460.jpg,
    imagenet_1562.jpg, imagenet_1649.jpg, imagenet_1655.jpg, imagenet_1656.jpg, imagenet_1657.jpg,
    imagenet_1658.jpg, imagenet_1662.jpg, imagenet_1669.jpg, imagenet_1671.jpg, imagenet_1673.jpg,
    imagenet_1692.jpg, imagenet_1730.jpg, imagenet_1732.jpg, imagenet_1733.jpg, imagenet_1734.jpg,
    imagenet_1750.jpg, imagenet_1774.jpg, imagenet_1775.jpg]
